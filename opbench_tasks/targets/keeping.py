"""Keeps a copy of the build in an open target, so that a later run can be timed beside it."""

from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from opbench_tasks.base.errors import OpbenchError, WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.opening import OpenTarget, open_target


def with_copy(opened: OpenTarget) -> Build:
    """Return the target's build as it will be once `keep_copy` has kept it."""
    if _lies_in_the_cache(opened):
        return opened.build
    return replace(opened.build, copy=opened.code.copy_key, copied_to=opened.cache.name)


def keep_copy(opened: OpenTarget) -> None:
    """Keep the copy, or raise a WorkError that says why there can be none."""
    if _lies_in_the_cache(opened):
        return
    if not Path(opened.code.executable).exists() or not _is_started_directly(opened):
        raise WorkError("its python is a wrapper script, which would not start a copy")
    opened.cache.add_copy(opened.code)


def beside_the_copies(opened: OpenTarget, build: Build, timing: Timing, stack: ExitStack) -> Target:
    """Return the target to time against a copy: its own copy, if it lies on another file system."""
    with suppress(OpbenchError, OSError):  # The comparison then allows for the larger bias.
        files = [Path(next(iter(root.files), root.path)) for root in opened.code.roots]
        volumes = {file.stat().st_dev for file in (*files, opened.cache.digests / "CACHEDIR.TAG")}
        if build.copy and len(volumes) > 1:
            opening = open_target(build.as_target(), opened.cache, timing, files=opened.files)
            with closing((copy := stack.enter_context(opening)).wave):
                return copy.ready
    return opened.ready


def _lies_in_the_cache(opened: OpenTarget) -> bool:
    """An environment that opbench has installed never changes, so it is its own copy."""
    inside = (root.path.startswith(f"{opened.ready.python}/") for root in opened.code.roots)
    return opened.resolved.is_installed_by_us and all(inside)


def _is_started_directly(opened: OpenTarget) -> bool:
    return Path(opened.ready.interpreter()).samefile(opened.code.executable)
