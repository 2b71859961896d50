"""Lets a build step see its checkouts at other commits, without changing the user's checkouts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.resolve import is_built_in_place
from opbench_tasks.targets.tree_files import clone


@contextmanager
def at_its_commits(target: Target) -> Iterator[tuple[str | None, str | None]]:
    """Yield the build command and its working folder, set up to build the target's commits.

    If the checkouts are at other commits, both refer to temporary clones instead.
    """
    if not target.build or is_built_in_place(target):
        yield target.build, target.build_folder
        return
    if any("+" in commit for commit in target.commits.values()):
        raise WorkError(
            f"target {target.name!r} cannot be built: it included uncommitted changes, and its "
            "checkouts have changed since"
        )
    checkouts, folder = [*map(Path, target.checkouts)], Path(target.build_folder or Path.cwd())
    root = Path(os.path.commonpath([folder, *(checkout.parent for checkout in checkouts)]))
    with scratch_folder("build") as scratch:
        command = target.build
        for checkout in sorted(checkouts):
            place = Path(scratch, checkout.relative_to(root))
            clone(target, checkout, place, target.commits[checkout.name])
            command = command.replace(str(checkout), str(place))
        _link_the_rest(root, scratch, [*checkouts, folder], checkouts)
        yield command, str(Path(scratch, folder.relative_to(root)))


def _link_the_rest(real: Path, copy: Path, places: list[Path], clones: list[Path]) -> None:
    """Mirror the folder `real` in `copy` with symlinks, leaving the `clones` as they are.

    Folders that lead to one of `places` are recreated instead of linked. A relative path in `copy`
    then reaches either a clone or the original file.
    """
    copy.mkdir(exist_ok=True)
    for entry in real.iterdir():
        if not any(place.is_relative_to(entry) for place in places):
            (copy / entry.name).symlink_to(entry)
        elif entry not in clones:
            _link_the_rest(entry, copy / entry.name, places, clones)
