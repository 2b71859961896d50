"""Keeps installed environments for all the opbench processes of a machine.

An environment counts once its size is written beside it. Its users hold a shared lock, which
eviction needs to get exclusively. Locks end with their process, however it dies.
"""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opbench_probe.protocol import digest
from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.install import install
from opbench_tasks.targets.resolve import read_commits


@dataclass(frozen=True)
class Cache:
    folder: str | None = None
    limit_gb: float = 50.0

    def __post_init__(self) -> None:
        if not self.limit_gb >= 0:
            raise ValueError(f"limit_gb must be 0 or more, not {self.limit_gb}")

    @contextmanager
    def ready(self, target: Target) -> Iterator[Target]:
        """Install a resolved target if need be, and keep it from eviction during the block."""
        if not target.build:  # It then runs its checkouts as they are now.
            target = replace(target, commits=read_commits(target))
        if not target.is_installed_by_us:
            yield target
            return
        if target.requirements and not target.pins:
            raise WorkError(
                f"target {target.name!r} could not be resolved when the run was planned"
            )
        folder = self._root() / _key(target)
        size = folder.with_suffix(".size")
        with _locked(folder.with_suffix(".use"), fcntl.LOCK_SH):
            with _locked(folder.with_suffix(".install"), fcntl.LOCK_EX):
                if not (size.exists() and folder.exists()):
                    _make(target, folder)
                size.touch()
            self._evict()
            yield replace(target, python=str(folder))

    def keep(self, owner: str, targets: Iterable[Target]) -> None:
        """Spare these from eviction, in place of those that the owner named before."""
        if keys := {_key(target) for target in targets if target.is_installed_by_us}:
            with _locked(self._root() / "keep.lock", fcntl.LOCK_EX):
                (self._root() / f"{digest(owner)}.keep").write_text("\n".join(keys))
        else:
            with suppress(OSError):
                (self._root() / f"{digest(owner)}.keep").unlink()

    @property
    def home(self) -> Path:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return Path(self.folder or caches / "opbench")

    def _root(self) -> Path:
        return self.home / "environments"

    def _evict(self) -> None:
        """Remove what killed installs left, and then the least recently used."""
        root = self._root()
        with _locked(root / "keep.lock", fcntl.LOCK_EX):
            kept = {key for file in root.glob("*.keep") for key in file.read_text().split()}
            sizes = sorted(root.glob("*.size"), key=lambda file: file.stat().st_mtime)
            total = sum(int(file.read_text() or 0) for file in sizes)
            unfinished = [f for f in root.glob("*.use") if f.with_suffix(".size") not in sizes]
            for file in [*unfinished, *sizes]:
                if file in sizes and (file.stem in kept or total <= self.limit_gb * 1e9):
                    continue
                size, use = file.with_suffix(".size"), file.with_suffix(".use")
                with suppress(BlockingIOError), _locked(use, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    if file in sizes:
                        total -= int(size.read_text() or 0)
                        size.unlink()
                    if not size.exists():
                        shutil.rmtree(file.with_suffix(""), ignore_errors=True)


def _key(target: Target) -> str:
    """Targets that differ only in how they are run share an environment."""
    built = target.build and (target.build, target.build_folder, target.commits, target.env)
    return digest(target.python, target.requirements, target.pins, built)


def _make(target: Target, folder: Path) -> None:
    folder.with_suffix(".size").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    try:
        install(target, folder)
        size = sum(file.lstat().st_size for file in folder.rglob("*"))
        folder.with_suffix(".size").write_text(str(size))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


@contextmanager
def _locked(file: Path, how: int) -> Iterator[None]:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock = file.open("a")
    except OSError as error:
        raise WorkError(f"the cache cannot be written (set cache.folder): {error}") from error
    with lock:
        fcntl.flock(lock, how)
        yield
