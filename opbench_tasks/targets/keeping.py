"""Keeps a copy of an open target's build, so that a later run can use it as a baseline."""

from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from opbench_tasks.base.errors import OpbenchError, WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.opening import OpenTarget, open_target


def with_copy(opened: OpenTarget) -> Build:
    """Return the target's build, with the fields that say where `keep_copy` will store its copy."""
    if _lies_in_the_cache(opened):
        return opened.build
    return replace(opened.build, copy=opened.code.copy_key, copied_to=opened.cache.name)


def keep_copy(opened: OpenTarget) -> None:
    """Store a copy of the target's build in the cache, or raise a WorkError that says why not."""
    if _lies_in_the_cache(opened):
        return
    if not Path(opened.code.executable).exists() or not _is_started_directly(opened):
        raise WorkError("the target's python is a wrapper script, which cannot start a copy")
    opened.cache.add_copy(opened.code)


def beside_the_copies(opened: OpenTarget, build: Build, timing: Timing, stack: ExitStack) -> Target:
    """Return the target with which to time `build` against the copy of an earlier build.

    The file system can bias times, so if the code and the cache are on different file systems, this
    returns the build's own cached copy. Otherwise it returns the opened target.
    """
    with suppress(OpbenchError, OSError):  # On failure, the comparison allows for the larger bias.
        files = [Path(next(iter(root.files), root.path)) for root in opened.code.roots]
        volumes = {file.stat().st_dev for file in (*files, opened.cache.digests / "CACHEDIR.TAG")}
        if build.copy and len(volumes) > 1:
            opening = open_target(build.as_target(), opened.cache, timing, files=opened.files)
            with closing((copy := stack.enter_context(opening)).wave):
                return copy.ready
    return opened.ready


def _lies_in_the_cache(opened: OpenTarget) -> bool:
    """Return whether all the target's code is in an environment that opbench has installed.

    Such an environment never changes, so it needs no copy.
    """
    inside = (root.path.startswith(f"{opened.ready.python}/") for root in opened.code.roots)
    return opened.resolved.is_installed_by_us and all(inside)


def _is_started_directly(opened: OpenTarget) -> bool:
    return Path(opened.ready.interpreter()).samefile(opened.code.executable)
