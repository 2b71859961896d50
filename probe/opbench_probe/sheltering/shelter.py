"""Moves this process into a scratch copy of the user's files, and maps paths between the two.

The current folder, `__file__`, the home folder and the temporary folder then point into scratch
space. A write to any other path is redirected there or refused, except for devices and shared
caches. This lasts until the process ends, so it also applies while the script's calls are timed.
"""

from __future__ import annotations

import json
import os
import shutil
import site
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from opbench_probe.base.protocol import UNGUARDED, WRITABLE
from opbench_probe.sheltering import bytecode, landlock, read_only_mounts, seatbelt
from opbench_probe.sheltering.caches import shared_caches
from opbench_probe.sheltering.diversion import Diversion
from opbench_probe.sheltering.guard import Guard
from opbench_probe.sheltering.scratch_copy import ScratchCopy, claim_folder

# The folder with this probe's private copy of its code. The parent removes the folder, even if the
# probe is killed.
_PRIVATE = Path(__file__).resolve().parents[2]
_DEVICES = ("/dev", "/proc")  # GPU drivers write to both, and shared memory is in /dev.
_HOMES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
ENFORCERS = [landlock, read_only_mounts, seatbelt]  # The first that works on this system is used.
_CANNOT_BE_GUARDED = (
    "opbench has not run this timer script, since this system cannot stop the script's native code "
    "and child processes from overwriting your results with made-up times. That protection needs "
    "Landlock (Linux 5.19) or mount namespaces. If the script's native code and child processes "
    "never write to an absolute path, set "
    "timing.unguarded_scripts = true, or OPBENCH_TIMING__UNGUARDED_SCRIPTS=true"
)

also_writable: list[str] = []  # The folders that the probe itself will need to write to.
variables: dict[str, str] = {}  # The environment variables set by this module, not by a benchmark.


class _Shelter:
    def __init__(self, script: str) -> None:
        self._cwd = os.getcwd()
        self._homes = {name: os.environ[name] for name in _HOMES if os.environ.get(name)}
        self._homes["HOME"] = str(Path.home())
        self._folder = claim_folder(_PRIVATE / "scratch")

        protected = [os.path.realpath(path) for path in (script, self._cwd, self._homes["HOME"])]
        # A setting such as TORCH_HOME=. must not make a whole project writable.
        caches = [str(cache) for cache in shared_caches() if not _holds_any(cache, protected)]
        self._shared = [*caches, *json.loads(os.environ.get(WRITABLE, "[]"))]
        # A folder must exist before the kernel can allow writes to it.
        for folder in *self._shared, *also_writable:
            with suppress(OSError):
                os.makedirs(folder, exist_ok=True)
        real = [*map(os.path.realpath, [_PRIVATE, *self._shared, *also_writable])]
        writable = [*real, *_DEVICES]
        is_enforced = any(way.restrict_writes([*writable, "/dev/stderr"]) for way in ENFORCERS)
        if not (is_enforced or os.environ.get(UNGUARDED)):
            raise RuntimeError(_CANNOT_BE_GUARDED)
        may_link = is_enforced and not any(_holds_any(path, protected) for path in writable)
        self.copy = ScratchCopy(self._folder, {*real, *map(_entry_of, self._shared)}, may_link)
        self.guard = Guard(self.copy, writable)
        self.guard.install()
        self.diversion = Diversion(self.copy, self.guard, str(_PRIVATE / "caches"))
        self.diversion.install()
        bytecode.divert(str(_PRIVATE / "bytecode"), may_write)

    def start_afresh(self, source: str) -> None:
        """Discard an earlier run's writes, and point the process's folders into the copy."""
        with self.guard.paused():
            self.diversion.forget()
            self.copy.restore()
            self.copy.learn_names(source)
            for folder in self._shared:
                if not _holds_any(_PRIVATE, [os.path.realpath(folder)]):
                    self.copy.before_writing(self.copy.root + os.path.dirname(_entry_of(folder)))
            cwd = self.copy.folder_for(self._cwd)
            homes = {name: self.copy.folder_for(home) for name, home in self._homes.items()}
            for folder in cwd, *homes.values():
                self.copy.copy_ahead(folder)
            shutil.rmtree(temporary := self._folder / "tmp", ignore_errors=True)
            temporary.mkdir(exist_ok=True)
            os.chdir(cwd)
        defaults = {
            "MPLBACKEND": "agg",  # Plots open no window.
            "TRITON_HOME": self._homes["HOME"],  # Triton records absolute paths in its cache.
            "PYTHONUSERBASE": site.getuserbase(),  # A child process finds the user's packages.
        }
        variables.update({name: os.environ.get(name) or own for name, own in defaults.items()})
        variables.update(homes, PWD=cwd, TMPDIR=str(temporary))
        os.environ.update(variables)
        tempfile.tempdir = None

    def copy_of_code(self, file: str, source: str) -> str:
        with self.guard.paused():
            folder = self.copy.folder_for(os.path.dirname(file))
            self.copy.before_writing(copy := os.path.join(folder, os.path.basename(file)))
            self.copy.learn_names(source)
            for own in {folder, os.getcwd(), os.environ.get("HOME", folder)}:
                self.copy.copy_ahead(own)
        return copy


_shelter: _Shelter | None = None


def enter(script: str, source: str) -> None:
    """Enter a clean scratch copy for one run of the script, and clear the arguments in `argv`."""
    global _shelter
    _shelter = _shelter or _Shelter(script)
    _shelter.start_afresh(source)
    sys.argv = [_shelter.copy_of_code(script, source)]


def is_entered() -> bool:
    return _shelter is not None


def copy_of_code(file: str, source: str) -> str:
    """Return the `__file__` that a script or its helper module should see.

    That is the file's path in the scratch copy, once this process has entered one. Files whose
    names occur in `source` are copied too.
    """
    is_outside = _shelter and not file.startswith(_shelter.copy.root)
    return _shelter.copy_of_code(file, source) if _shelter and is_outside else file


def original_of(path: str) -> str:
    """Return the user's file or folder that a path in the scratch copy stands for.

    For a file that the script has written, return the path of the written file.
    """
    if not _shelter:
        return path
    with _shelter.guard.paused():
        diverted = _shelter.diversion.for_reading(os.path.abspath(path))
        return _shelter.copy.original_of(diverted or path)


def without_scratch(text: str) -> str:
    """Remove the scratch copy's prefix from the paths in a text."""
    return text.replace(_shelter.copy.root, "") if _shelter else text


def may_write(path: str) -> bool:
    if not _shelter:
        return True
    with _shelter.guard.paused():
        return _shelter.guard.allows(os.path.realpath(path))


def refusal_behind(error: BaseException) -> str | None:
    """Return a message for the user if a refused or redirected write caused the error."""
    if not _shelter:
        return None
    with _shelter.guard.paused():
        return _shelter.guard.refusal_behind(error, _shelter.diversion.for_reading)


def _holds_any(folder: str | Path, paths: Iterable[str]) -> bool:
    real = os.path.realpath(folder)
    return any(Path(path).is_relative_to(real) for path in paths)


def _entry_of(folder: str) -> str:
    """Return the folder's path with links in the home folder's path resolved, as in the copy."""
    home = str(Path.home())
    return (
        os.path.realpath(home) + folder[len(home) :] if folder.startswith(home + os.sep) else folder
    )
