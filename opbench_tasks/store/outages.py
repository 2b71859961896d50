"""Survives an outage of the store: requests are retried, and results wait on the local disk."""

import fcntl
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote

from opbench_tasks.base.errors import StoreDown
from opbench_tasks.store.files import Files, LocalFiles

_LONGEST_PAUSE_S = 15
# After a failed upload, none is tried for this long. Each attempt can block timing for a minute.
_UPLOAD_PAUSE_S = 60
_log = logging.getLogger("opbench")
Value = TypeVar("Value")


def retry_until_up(attempt: Callable[[], Value]) -> Value:
    """Repeat `attempt` until the store answers. The caller must have set a deadline."""
    pause_s = 1
    while True:
        try:
            return attempt()
        except StoreDown as error:
            _log.warning("Trying again in %d s: %s", pause_s, error)
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


class RetryingFiles:
    """Wraps `Files`, and retries each request until the store answers."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def read(self, key: str) -> bytes | None:
        return retry_until_up(lambda: self._files.read(key))

    def read_piece(self, key: str, start: int, size: int) -> bytes:
        return retry_until_up(lambda: self._files.read_piece(key, start, size))

    def write(self, key: str, data: bytes) -> None:
        retry_until_up(lambda: self._files.write(key, data))

    def create(self, key: str, data: bytes) -> bool:
        return retry_until_up(lambda: self._files.create(key, data))

    def names(self, folder: str, prefix: str = "") -> list[str]:
        return retry_until_up(lambda: self._files.names(folder, prefix))

    def sizes(self, folder: str, prefix: str = "") -> dict[str, int]:
        return retry_until_up(lambda: self._files.sizes(folder, prefix))

    def delete(self, keys: Sequence[str]) -> None:
        retry_until_up(lambda: self._files.delete(keys))


class Outbox:
    """A local folder of files that wait to be uploaded to the store.

    All shards on a machine share it, so a shard also uploads what a killed shard left behind.
    """

    def __init__(self, folder: Path, deliver: Callable[[str, bytes], None]) -> None:
        self.folder, self._deliver = folder, deliver
        self._disk = LocalFiles(folder, "outbox (under cache.folder)")
        self._next_upload_at = 0.0

    def waiting(self) -> list[str]:
        return [unquote(name) for name in self._disk.names("waiting") if name[0] != "."]

    def put(self, key: str, data: bytes) -> None:
        """Save a file locally, and try to upload it unless an upload has just failed."""
        with self._locked():
            self._disk.write(_name(key), data)
        if time.monotonic() >= self._next_upload_at:
            try:
                self.send()
            except StoreDown as error:
                _log.warning(
                    "Results are kept in %s until the store answers: %s", self.folder, error
                )
                self._next_upload_at = time.monotonic() + _UPLOAD_PAUSE_S

    def send(self) -> None:
        for key in self.waiting():
            with self._locked():
                if data := self._disk.read(_name(key)):
                    self._deliver(key, data)
                    (self.folder / _name(key)).unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._disk.explained("written"):
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = (self.folder / "lock").open("a")
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _name(key: str) -> str:
    return f"waiting/{quote(key, safe='')}"
