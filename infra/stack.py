"""Starts or stops the whole stack on this machine: MinIO, a Prefect server and three workers.

Everything listens on loopback. The folder keeps the data, the logs, and `env`, which a shell
sources to reach the stack.
"""

import argparse
import contextlib
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import boto3
import httpx
import psutil

from opbench_flows.server import NO_TELEMETRY
from opbench_tasks.errors import OpbenchError
from opbench_tasks.settings import load_settings

BIN = Path(sys.executable).parent
BUCKET = "opbench"
START_TIMEOUT_S = 180


class Stack:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._record = self.folder / "processes.json"

    def running(self) -> dict[str, psutil.Process]:
        """A process is known by its start time too, since ids are used again."""
        found = {}
        recorded = json.loads(self._record.read_text()) if self._record.exists() else {}
        for name, (pid, started) in recorded.items():
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(pid)
                alive = process.status() != psutil.STATUS_ZOMBIE
                if alive and abs(process.create_time() - started) < 5:
                    found[name] = process
        return found

    def start(self, name: str, command: list[str], **environment: str) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            child = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        processes = self.running() | {name: psutil.Process(child.pid)}
        record = {name: (p.pid, p.create_time()) for name, p in processes.items()}
        self._record.write_text(json.dumps(record))

    def wait_for(self, name: str, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while name in self.running() and time.monotonic() < deadline:
            with contextlib.suppress(httpx.HTTPError):
                if ready():
                    return
            time.sleep(0.5)
        sys.exit(f"{name} did not start: see {self.folder / name}.log")

    def down(self) -> None:
        for process in reversed(self.running().values()):  # Workers first, while the API answers.
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                process.terminate()
                psutil.wait_procs([process], timeout=10)
                for member in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
        self._record.unlink(missing_ok=True)


def write_environment(folder: Path, prefect_port: int, s3_port: int) -> None:
    """Sets the environment of this process, and leaves it in a file that only its owner reads."""
    environment = NO_TELEMETRY | {
        "PREFECT_HOME": str(folder / "prefect"),
        "PREFECT_API_URL": f"http://127.0.0.1:{prefect_port}/api",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}",
        "AWS_ACCESS_KEY_ID": "opbench",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
        "AWS_DEFAULT_REGION": "us-east-1",
        "OPBENCH_STORE": f"s3://{BUCKET}/store",
    }
    foreign = ["AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "PREFECT_API_KEY", "PREFECT_PROFILE"]
    for name in foreign:
        os.environ.pop(name, None)
    os.environ.update(environment, PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}")
    lines = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
    lines += [f'export PATH={shlex.quote(str(BIN))}:"$PATH"', f"unset {' '.join(foreign)}"]
    (folder / "env").touch(mode=0o600)
    (folder / "env").write_text("\n".join(lines) + "\n")


def up(stack: Stack, minio: str, prefect_port: int, s3_port: int) -> None:
    pools = [load_settings().parent_pool, *load_settings().pools]
    stack.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_environment(stack.folder, prefect_port, s3_port)
    api, endpoint = os.environ["PREFECT_API_URL"], os.environ["AWS_ENDPOINT_URL"]

    stack.start(
        "minio",
        [minio, "server", "minio", f"--address=127.0.0.1:{s3_port}", "--certs-dir=certs"],
        MINIO_ROOT_USER=os.environ["AWS_ACCESS_KEY_ID"],
        MINIO_ROOT_PASSWORD=os.environ["AWS_SECRET_ACCESS_KEY"],
        MINIO_UPDATE="off",
        MINIO_BROWSER="off",
    )
    prefect = [str(BIN / "prefect"), "--no-prompt"]
    stack.start(
        "prefect", [*prefect, "server", "start", "--host=127.0.0.1", f"--port={prefect_port}"]
    )
    stack.wait_for("minio", lambda: httpx.get(f"{endpoint}/minio/health/cluster").is_success)
    s3 = boto3.client("s3")
    with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
        s3.create_bucket(Bucket=BUCKET)
    stack.wait_for("prefect", lambda: httpx.get(f"{api}/health").is_success)

    if subprocess.run([BIN / "opbench", "deploy"]).returncode:
        sys.exit("opbench deploy failed")
    for pool in pools:
        limits = ["--type=process", "--limit=1", "--install-policy=never"]
        stack.start(
            pool,
            [*prefect, "worker", "start", f"--pool={pool}", *limits],
            PREFECT_WORKER_QUERY_SECONDS="2",
            PREFECT_WORKER_HEARTBEAT_SECONDS="10",
        )
    for pool in pools:
        url = f"{api}/work_pools/{pool}"
        stack.wait_for(pool, lambda: httpx.get(url).json()["status"] == "READY")  # noqa: B023
    print(f"Prefect's UI is at {api.removesuffix('/api')}. To reach the stack from a shell:")
    print(f"  . {shlex.quote(str(stack.folder / 'env'))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["up", "down"])
    parser.add_argument("--folder", type=Path, default=Path(".stack"))
    parser.add_argument("--prefect-port", type=int, default=4200)
    parser.add_argument("--s3-port", type=int, default=9000)
    args = parser.parse_args()
    stack = Stack(args.folder)
    if args.action == "down":
        return stack.down()

    if stack.running():
        sys.exit(f"{', '.join(stack.running())}: already running; `make down` stops them")
    minio = shutil.which("minio")
    if minio is None:
        sys.exit("minio is not on PATH: install it, or micromamba for `make up` to fetch it")
    for name, port in (("PREFECT_PORT", args.prefect_port), ("S3_PORT", args.s3_port)):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            sys.exit(f"port {port} is taken: choose another with `make up {name}=...`")
    try:
        return up(stack, str(Path(minio).absolute()), args.prefect_port, args.s3_port)
    except BaseException as error:
        stack.down()
        if isinstance(error, OpbenchError):
            sys.exit(str(error))
        raise


if __name__ == "__main__":
    main()
