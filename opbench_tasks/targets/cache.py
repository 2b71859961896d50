"""Caches installed environments and copies of builds for all opbench processes on a machine.

Each entry is a folder, which is complete once a `.size` file has been written next to it. Processes
that use an entry hold a shared lock on it, and eviction needs that lock exclusively. The system
releases a lock when its process ends, even if the process is killed.

A copy of a build lets it be run again after its environment has changed. Copies share their files
through hard links to the `objects` folder.
"""

import fcntl
import os
import platform
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opbench_probe.base.protocol import KEPT_FILES, digest
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.scratch import remove_abandoned
from opbench_tasks.base.wording import size as size_in_words
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.build_sources import (
    loan_to_a_build_step,
    noting_what_it_writes,
    sources_digest,
)
from opbench_tasks.targets.builds import BuildReplaced
from opbench_tasks.targets.code import Code
from opbench_tasks.targets.copies import make_copy, new_bytes
from opbench_tasks.targets.install import install
from opbench_tasks.targets.resolve import is_built_in_place, read_commits
from opbench_tasks.targets.trees import is_a_tree

# A copy is mostly hard links and adds little to the cache's size, so a copy that no track needs is
# evicted after this long without use.
_UNUSED_COPY_S = 30 * 24 * 3600
_DRAFT_S = 3600  # A temporary digest file older than this is no longer being written.
# The content of CACHEDIR.TAG, which makes backup tools and opbench's own scans skip a folder.
_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"


@dataclass(frozen=True)
class Cache:
    folder: str | None = None
    limit_gb: float = 50.0

    def __post_init__(self) -> None:
        if not self.limit_gb >= 0:
            raise ValueError(f"limit_gb must be 0 or more, not {self.limit_gb}")

    @contextmanager
    def ready(self, target: Target) -> Iterator[Target]:
        """Install a resolved target if needed, and yield it with `python` set to its environment.

        A target is resolved once `resolve` has fixed its exact package versions and commits. The
        environment is protected from eviction during the `with` block.
        """
        if target.expected and target.expected.copy:
            with self.copy(target.expected.copy) as folder:
                yield replace(target, python=str(folder))
            return
        if not target.build:  # Without a build step, the checkouts run in their current state.
            target = replace(target, commits=read_commits(target))
        if not target.is_installed_by_us:
            yield target
            return
        if target.requirements and not target.pins:
            raise WorkError(
                f"target {target.name!r}: its requirements could not be resolved to exact versions "
                "when the run was planned. The planner's log says why; fix that and start a new run"
            )
        if not ((target.sources or target.expected) and self._holds(_key(target))):
            if (
                target.build
                and not target.commits
                and target.expected
                and not target.expected.parts
            ):
                raise BuildReplaced(
                    "the earlier build cannot be built again, because the sources that it was made "
                    "from were not recorded"
                )
            target = self._with_sources(target)  # Only the current sources can be built.
        with self._entry(_key(target), lambda folder: self._install(target, folder)) as folder:
            self._evict()
            yield replace(target, python=str(folder))

    def add_copy(self, code: Code) -> None:
        """Store a runnable copy of the code, unless the cache has one already.

        Raise WorkError if the copy does not fit or cannot be written.
        """

        def make(folder: Path) -> int:
            needed = new_bytes(code, self._objects)
            if needed > self.limit_gb * 1e9 or not self._evict(room_bytes=needed):
                raise OSError(
                    f"the copy needs {size_in_words(needed)}, which does not fit under "
                    "cache.limit_gb"
                )
            with self._locked("objects.lock", fcntl.LOCK_EX):
                make_copy(code, folder, self._objects)
            return 0  # The copy's files are counted in the objects folder.

        try:
            with self._entry(code.copy_key, make):
                pass
        except OSError as error:
            with suppress(OSError):
                self._drop_unused_objects()
            raise WorkError(str(error)) from error

    @contextmanager
    def copy(self, key: str) -> Iterator[Path]:
        """Yield the folder of a kept copy, which is protected from eviction during the block."""

        def lacking(_: Path) -> int:
            raise WorkError("this machine has no copy of the earlier build")

        with self._entry(key, lacking) as folder:
            yield folder

    def has_installed(self, target: Target) -> bool:
        """Return whether the target is installed here, and would run exactly as it was installed.

        The answer is False for a target with checkouts. It is also False for a target that sets
        `env` or `imports` and has no build step, because its installation did not use those.
        """
        runs_as_built = target.build or not (target.env or target.imports)
        return bool(runs_as_built and not target.checkouts and self._holds(_key(target)))

    def discard(self, key: str) -> None:
        """Mark a damaged copy as incomplete, so that the next eviction removes it."""
        with suppress(OSError):
            (self._root / key).with_suffix(".size").unlink()

    def keep(self, owner: str, targets: Iterable[Target]) -> None:
        """Protect the targets' environments and copies from eviction on behalf of `owner`.

        Targets that the same owner protected earlier lose that protection unless they are given
        again.
        """
        targets = list(targets)
        keys = {_key(target) for target in targets if target.is_installed_by_us}
        keys |= {t.expected.copy for t in targets if t.expected and t.expected.copy}
        # Errors are ignored here. Any step that needs to write to the cache reports them itself.
        with suppress(OSError, WorkError), self._locked("keep.lock", fcntl.LOCK_EX):
            (self._root / f"{digest(owner)}.keep").write_text("\n".join(keys))

    @property
    def home(self) -> Path:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return Path(self.folder or caches / "opbench")

    @property
    def digests(self) -> Path:
        return self.home / "digests"

    @property
    def name(self) -> str:
        """An id that distinguishes this cache from the caches of other workers."""
        return digest(platform.node(), str(self.home))

    @property
    def _root(self) -> Path:
        return self.home / "environments"

    @property
    def _objects(self) -> Path:
        return self.home / "objects"

    @property
    def downloads(self) -> Path:
        """The folder for pip's download cache."""
        return self.home / "downloads"

    def _create(self) -> None:
        try:
            for folder in self._root, self._objects, self.digests, self.downloads:
                folder.mkdir(parents=True, exist_ok=True)
                if not (tag := folder / "CACHEDIR.TAG").exists():
                    tag.write_text(_TAG)
        except OSError as error:
            raise WorkError(
                f"cannot write to the cache (set cache.folder to a writable folder): {error}"
            ) from error

    def _with_sources(self, target: Target) -> Target:
        """Return the target with `sources` set to a digest of its build step's current inputs."""
        if not target.build:
            return replace(target, sources="")
        # A target that is built from clones needs no digest of its files, since its commits
        # identify them. Only the packages that it borrows from another environment can differ.
        if not (is_a_tree(target) or is_built_in_place(target)):
            lent = "" if target.requirements else loan_to_a_build_step(target).identity
            return replace(target, sources=lent)
        self._create()
        return replace(target, sources=sources_digest(target, self.digests))

    def _holds(self, key: str) -> bool:
        """Return whether the entry is complete, and the Python that it links to still exists."""
        folder = self._root / key
        return folder.with_suffix(".size").exists() and (folder / "bin" / "python").exists()

    @contextmanager
    def _entry(self, key: str, make: Callable[[Path], int]) -> Iterator[Path]:
        """Yield the folder of the cache entry `key`, locked against eviction.

        If the entry is missing, `make` is called first. It must fill the folder and return the
        folder's size in bytes.
        """
        folder, size = self._root / key, self._root / f"{key}.size"
        with self._locked(f"{key}.use", fcntl.LOCK_SH):
            with self._locked(f"{key}.install", fcntl.LOCK_EX):
                if not self._holds(key):
                    size.unlink(missing_ok=True)
                    shutil.rmtree(folder, ignore_errors=True)
                    try:
                        size.write_text(str(make(folder)))
                    except BaseException:
                        shutil.rmtree(folder, ignore_errors=True)
                        raise
                size.touch()
            yield folder

    def _install(self, target: Target, folder: Path) -> int:
        if target.build and not is_a_tree(target) and is_built_in_place(target):
            with noting_what_it_writes(target, self.digests):
                install(target, folder, self.downloads)
        else:
            install(target, folder, self.downloads)
        return sum(file.lstat().st_size for file in folder.rglob("*"))

    def _evict(self, room_bytes: int = 0) -> bool:
        """Evict entries until the cache has `room_bytes` to spare. Return whether that succeeded.

        The remains of killed installs are removed first, then pip's downloads, and then the least
        recently used entries.
        """
        root, most_bytes = self._root, self.limit_gb * 1e9 - room_bytes
        with self._locked("keep.lock", fcntl.LOCK_EX):
            kept = {key for file in root.glob("*.keep") for key in file.read_text().split()}
            sizes = sorted(root.glob("*.size"), key=lambda file: file.stat().st_mtime)
            for use in (f for f in root.glob("*.use") if f.with_suffix(".size") not in sizes):
                self._remove(use.stem, unfinished=True)
            remove_abandoned(f for f in self.digests.glob("tmp*") if _age_s(f) > _DRAFT_S)
            self._trim_downloads(most_bytes - self._used_bytes())
            used_bytes = self._used_bytes()
            for size in (size for size in sizes if size.stem not in kept):
                is_copy = (root / size.stem / KEPT_FILES).exists()
                is_old = is_copy and _age_s(size) > _UNUSED_COPY_S
                if (is_old or used_bytes > most_bytes) and self._remove(size.stem):
                    self._drop_unused_objects()
                    used_bytes = self._used_bytes()
        return used_bytes <= most_bytes

    def _trim_downloads(self, most_bytes: float) -> None:
        """Delete pip's downloads, oldest first, until they take no more than `most_bytes`."""
        files: dict[Path, os.stat_result] = {}
        for file in self.downloads.glob("*/**/*"):
            with suppress(FileNotFoundError):
                files |= {file: file.stat()} if file.is_file() else {}
        for file in sorted(files, key=lambda file: -files[file].st_mtime):
            if (most_bytes := most_bytes - files[file].st_size) < 0:
                with suppress(OSError):
                    file.unlink()

    def _remove(self, key: str, unfinished: bool = False) -> bool:
        size = self._root / f"{key}.size"
        with suppress(BlockingIOError), self._locked(f"{key}.use", fcntl.LOCK_EX | fcntl.LOCK_NB):
            if not (unfinished and size.exists()):  # The install may have just finished.
                size.unlink(missing_ok=True)
                shutil.rmtree(self._root / key, ignore_errors=True)
                return True
        return False

    def _used_bytes(self) -> int:
        installed = sum(int(file.read_text() or 0) for file in self._root.glob("*.size"))
        with self._locked("objects.lock", fcntl.LOCK_EX):
            return installed + sum(entry.stat().st_size for entry in os.scandir(self._objects))

    def _drop_unused_objects(self) -> None:
        with self._locked("objects.lock", fcntl.LOCK_EX):
            for entry in os.scandir(self._objects):
                if entry.stat().st_nlink == 1 and entry.name != "CACHEDIR.TAG":
                    Path(entry).unlink()

    @contextmanager
    def _locked(self, name: str, how: int) -> Iterator[None]:
        self._create()
        try:
            lock = (self._root / name).open("a")
        except OSError as error:
            raise WorkError(
                f"cannot write to the cache (set cache.folder to a writable folder): {error}"
            ) from error
        with lock:
            fcntl.flock(lock, how)
            yield


def _age_s(file: Path) -> float:
    with suppress(FileNotFoundError):
        return time.time() - file.stat().st_mtime
    return 0


def _key(target: Target) -> str:
    """Return the cache key of the target's environment.

    Targets that differ only in how they are run, such as in their thread count, get the same key.
    """
    # A git ref or working tree is identified by the digest of its files, so two commits with the
    # same files share one environment.
    commits = {} if is_a_tree(target) and target.sources else target.commits
    built = target.build and (target.build, target.build_folder, commits, target.env)
    sources = [target.sources] if target.sources else []
    return digest(target.python, target.requirements, target.pins, built, *sources)
