"""Manages background processes that outlive the starting process, and are recorded in a folder."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import psutil

_START_TIMEOUT_S = 180


class Services:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._file = self.folder / "services.json"

    def running(self) -> dict[str, psutil.Process]:
        """Return the recorded services that are still running, by name.

        Start times are compared too, because process ids are reused.
        """
        found = {}
        for name, service in self._recorded().items():
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(service["pid"])
                alive = process.status() != psutil.STATUS_ZOMBIE
                if alive and abs(process.create_time() - service["started"]) < 5:
                    found[name] = process
        return found

    def start(self, name: str, command: list[str], env: dict[str, str]) -> None:
        """Start a service in the background, with `env` added to this process's environment."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.folder / f"{name}.log").open("ab") as log:
            child = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        started = psutil.Process(child.pid).create_time()
        service = {"pid": child.pid, "started": started, "command": command, "env": env}
        services = self._recorded() | {name: service}
        self._file.touch(mode=0o600)
        self._file.write_text(json.dumps(services))

    def start_twin(self, name: str, twin: str) -> None:
        service = self._recorded()[name]
        self.start(twin, service["command"], service["env"])

    def revive(self) -> None:
        """Restart every recorded service that has died."""
        running = self.running()
        for name, service in self._recorded().items():
            if name not in running:
                self.start(name, service["command"], service["env"])

    def wait_for(self, name: str, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while name in self.running() and time.monotonic() < deadline:
            with contextlib.suppress(httpx.HTTPError):
                if ready():
                    return
            time.sleep(0.5)
        sys.exit(f"{name} did not start: see {self.folder / name}.log")

    def kill(self, name: str, grace_s: float = 0) -> None:
        """Kill a service and all its descendants, after giving it `grace_s` seconds to exit."""
        if process := self.running().get(name):
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                if grace_s:
                    process.terminate()
                    self._wait_for_end(name, grace_s)
                for member in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
                self._wait_for_end(name, 5)

    def down(self) -> None:
        # Stop the workers first, while the API still answers.
        for name in reversed(self.running()):
            self.kill(name, grace_s=10)
        self._file.unlink(missing_ok=True)

    def _wait_for_end(self, name: str, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while name in self.running() and time.monotonic() < deadline:
            time.sleep(0.1)

    def _recorded(self) -> dict[str, Any]:
        return json.loads(self._file.read_text() or "{}") if self._file.exists() else {}
