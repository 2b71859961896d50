"""Starts or stops the whole stack on this machine: S3, a Prefect server and a worker for each pool.

Everything listens on loopback. The folder keeps the data, the logs, and `env`, which a shell
sources to reach the stack.
"""

import argparse
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx

from infra.s3.worker_key import WORKER, grant_workers
from infra.s3_server import BUCKET, PROGRAMS, start_s3
from infra.services import Services
from opbench_flows.server import NO_TELEMETRY
from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.settings.sources import load_settings

BIN = Path(sys.executable).parent
_FOREIGN = ["AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "PREFECT_API_KEY", "PREFECT_PROFILE"]


def up(services: Services, s3_program: str, prefect_port: int, s3_port: int) -> dict[str, str]:
    """Start all the services, and return the environment variables needed to reach them."""
    settings, api = load_settings(), f"http://127.0.0.1:{prefect_port}/api"
    env = NO_TELEMETRY | {
        "PREFECT_HOME": str(services.folder / "prefect"),
        "PREFECT_API_URL": api,
        "PREFECT_API_AUTH_STRING": (login := f"opbench:{secrets.token_hex(20)}"),
        "OPBENCH_STORE": f"s3://{BUCKET}/store",
    }
    prefect = [str(BIN / "prefect"), "--no-prompt"]
    server = [*prefect, "server", "start", "--host=127.0.0.1", f"--port={prefect_port}"]
    services.start("prefect", server, env | {"PREFECT_SERVER_API_AUTH_STRING": login})
    env |= start_s3(services, s3_program, s3_port)
    _write_for_shells(services.folder / "env", env)
    env["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    services.wait_for("prefect", lambda: httpx.get(f"{api}/health").is_success)

    if subprocess.run([BIN / "opbench", "deploy"], env=os.environ | env).returncode:
        sys.exit("opbench deploy failed")
    limits = {settings.parent_pool: 3} | dict.fromkeys(settings.pools, 1)
    quick = {"PREFECT_WORKER_QUERY_SECONDS": "2", "PREFECT_WORKER_HEARTBEAT_SECONDS": "10"}
    workers_key = _workers_key(s3_program, env)
    for pool, limit in limits.items():
        own = env | quick | ({} if pool == settings.parent_pool else workers_key)
        flags = [f"--pool={pool}", "--type=process", f"--limit={limit}", "--install-policy=never"]
        services.start(pool, [*prefect, "worker", "start", *flags], own)
    for pool in limits:
        ask = partial(httpx.get, f"{api}/work_pools/{pool}", auth=login_of(env))
        services.wait_for(pool, lambda: ask().json()["status"] == "READY")  # noqa: B023
    return env


def _workers_key(s3_program: str, env: dict[str, str]) -> dict[str, str]:
    # SeaweedFS is used only in this project's tests, and gets no separate key.
    if not s3_program.endswith("minio"):
        return {}
    grant_workers(env, [env["OPBENCH_STORE"]], password := secrets.token_hex(20))
    return {"AWS_ACCESS_KEY_ID": WORKER, "AWS_SECRET_ACCESS_KEY": password}


def login_of(env: dict[str, str]) -> tuple[str, str]:
    user, _, password = env["PREFECT_API_AUTH_STRING"].partition(":")
    return user, password


def _write_for_shells(file: Path, env: dict[str, str]) -> None:
    lines = [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
    lines += [f'export PATH={shlex.quote(str(BIN))}:"$PATH"', f"unset {' '.join(_FOREIGN)}"]
    file.touch(mode=0o600)
    file.write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["up", "down"])
    parser.add_argument("--folder", type=Path, default=Path(".stack"))
    parser.add_argument("--s3", choices=PROGRAMS, default="minio")
    parser.add_argument("--prefect-port", type=int, default=4200)
    parser.add_argument("--s3-port", type=int, default=9000)
    args = parser.parse_args()
    services = Services(args.folder)
    if args.action == "down":
        return services.down()

    if services.running():
        sys.exit(f"{', '.join(services.running())}: already running; `make down` stops them")
    program = shutil.which(PROGRAMS[args.s3])
    if program is None:
        sys.exit(f"{args.s3} is not on PATH: install it, or micromamba for `make up` to fetch it")
    for name, port in (("PREFECT_PORT", args.prefect_port), ("S3_PORT", args.s3_port)):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            sys.exit(f"port {port} is taken: choose another with `make up {name}=...`")
    for name in _FOREIGN:
        os.environ.pop(name, None)
    try:
        up(services, str(Path(program).absolute()), args.prefect_port, args.s3_port)
    except BaseException as error:
        services.down()
        if isinstance(error, OpbenchError):
            sys.exit(str(error))
        raise
    print(
        f"Prefect's UI is at http://127.0.0.1:{args.prefect_port}. To reach the stack from a shell:"
    )
    print(f"  . {shlex.quote(str(services.folder / 'env'))}")
    print("The UI asks for a password: give it the whole of $PREFECT_API_AUTH_STRING.")
    return None


if __name__ == "__main__":
    main()
