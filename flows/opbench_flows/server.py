"""Finds, starts or checks a command's Prefect server, importing Prefect only when needed."""

import functools
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from opbench_tasks.base.children import Child
from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.base.secrets import masked

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
_NAMES_A_SERVER = "from prefect.settings import Settings; print(bool(Settings().api.url))"
_TEMPORARY = {
    "PREFECT_LOGGING_TO_API_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
    "PREFECT_API_REQUEST_TIMEOUT": "300",  # The first request waits for the server to start.
    # Run no scheduler or other service that could disturb timing.
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT__SERVER_FINAL": "1",
}


@contextmanager
def asking_for_server() -> Iterator[Callable[[], bool]]:
    """Yield a function that returns whether Prefect's settings name a server.

    A subprocess finds the answer in the background. Importing Prefect here would take seconds, and
    would freeze its settings before a temporary server could be added to them.
    """
    command, pipe = [sys.executable, "-P", "-c", _NAMES_A_SERVER], subprocess.PIPE
    env = os.environ | NO_TELEMETRY
    with subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, text=True) as asked:

        @functools.cache
        def answer() -> bool:
            said, errors = asked.communicate()
            if asked.returncode:
                cause = masked(errors).strip().rpartition("\n")[2]
                raise UsageError(f"Prefect's settings cannot be read: {cause}")
            return said.endswith("True\n")

        yield answer


@contextmanager
def temporary_server() -> Iterator[None]:
    """Start a temporary Prefect server in the background, and point the environment at it.

    Enter this before importing Prefect, which reads the environment on import. Prefect's own
    temporary server is not used, because it would start only when first needed, keep its runs in
    the user's database, and outlive a killed parent.
    """
    with scratch_folder("prefect") as home:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            os.environ.update(
                NO_TELEMETRY | _TEMPORARY,
                PREFECT_HOME=str(home),
                PREFECT_SERVER_API_AUTH_STRING=(password := f"opbench:{secrets.token_hex(20)}"),
                PREFECT_API_AUTH_STRING=password,
                PREFECT_SERVER_DATABASE_CONNECTION_URL=f"sqlite+aiosqlite:///{home}/prefect.db",
                PREFECT_API_URL=f"http://127.0.0.1:{listener.getsockname()[1]}/api",
                no_proxy=f"127.0.0.1,{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}",
            )
            app = ["--factory", "prefect.server.api.server:create_app"]
            with Path(home, "server.log").open("wb") as log:
                server = Child(
                    [sys.executable, "-m", "uvicorn", *app, "--fd", str(listener.fileno())],
                    pass_fds=[listener.fileno()],
                    cwd=home,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
        try:
            yield
        except WorkError as error:
            if server.process.poll() is None:
                raise
            words = masked(Path(home, "server.log").read_text(errors="replace"))[-2000:]
            raise WorkError(f"the temporary Prefect server stopped:\n{words}") from error
        finally:
            server.kill()


def require_server() -> None:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        try:
            # Unlike a health check, this request needs the password.
            client.read_work_pools(limit=1)
        except Exception as error:
            url = client.api_url.copy_with(userinfo=b"")
            raise WorkError(f"the Prefect server at {url} does not answer: {error}") from None
