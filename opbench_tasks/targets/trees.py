"""Targets that are a commit of the current git repository, or its working tree."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from opbench_probe.base.protocol import SUITE_FOLDERS
from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import git

AUTOMATIC_BUILD = "# pip installs a package, and any other folder is put on the path"
WORKING_TREE = "."
_MARK = "::"  # Separates a folder from a ref. Git allows no colon in a ref.
_ASKER = Target("git")


def anchored_tree(name: str, folder: str) -> str | None:
    """If `name` is `.` or a git ref in `folder`, return `FOLDER::NAME`, and otherwise None.

    That form means the same from any working folder.
    """
    with suppress(WorkError):
        _commit(folder, "HEAD" if name == WORKING_TREE else name)
        return f"{folder}{_MARK}{name}"
    return None


def is_anchored_tree(name: str) -> bool:
    return name.startswith("/") and _MARK in name


def tree_target(name: str) -> Target:
    folder, _, ref = name.rpartition(_MARK)
    try:
        top = git(_ASKER, folder, "rev-parse", "--show-toplevel").strip()
        commits = {} if ref == WORKING_TREE else {Path(top).name: _commit(top, ref)}
    except WorkError as error:
        raise UsageError(f"the target {ref} is not a commit in {folder}: {error}") from None
    return Target(
        "working tree" if ref == WORKING_TREE else ref,
        build=AUTOMATIC_BUILD,
        build_folder=str(Path(folder).resolve()),
        checkouts=(top,),
        commits=commits,
        cloned=bool(commits),
    )


def is_a_tree(target: Target) -> bool:
    return target.build == AUTOMATIC_BUILD


def with_suite(ready: Target, files: Sequence[str]) -> Target:
    """For a git target, tell its probes which folders contain nothing but suite files.

    The project's own folder and its parents never count as such. Other targets are returned
    unchanged.
    """
    if not is_a_tree(ready):
        return ready
    own, project = {*map(Path, files)}, Path(ready.build_folder or "")
    folders = [
        str(folder)
        for folder in sorted({file.parent for file in own})
        if {*folder.glob("[!_.]*.py")} <= own and not project.is_relative_to(folder.resolve())
    ]
    return replace(ready, env=ready.env | {SUITE_FOLDERS: json.dumps(folders)})


def from_merge_base(baseline: Target, candidate: Target) -> Target:
    """If the baseline is a branch, return it at its merge base with the candidate.

    Any other baseline is returned unchanged.
    """
    are_related = (
        is_a_tree(baseline) and is_a_tree(candidate) and baseline.checkouts == candidate.checkouts
    )
    if not (are_related and baseline.cloned and not baseline.expected and _is_a_branch(baseline)):
        return baseline
    [top], [(key, tip)] = baseline.checkouts, baseline.commits.items()
    own = candidate.commits[key] if candidate.cloned else _commit(top, "HEAD")
    try:
        base = git(_ASKER, top, "merge-base", tip, own).strip()
    except WorkError:
        raise UsageError(
            f"{baseline.name} and the {candidate.name} have no commit in common here. In a shallow "
            f"clone, run git fetch --unshallow; or compare with {baseline.name}~0, which is its tip"
        ) from None
    # A candidate that is an ancestor would be compared with itself.
    if base == tip or (candidate.cloned and base == own):
        return baseline
    return replace(baseline, name=f"merge base with {baseline.name}", commits={key: base})


def _is_a_branch(target: Target) -> bool:
    with suppress(WorkError):
        asked = "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", target.name
        full_name = git(_ASKER, target.checkouts[0], *asked).strip()
        return target.name != "HEAD" and full_name.startswith(("refs/heads/", "refs/remotes/"))
    return False


def _commit(folder: str, ref: str) -> str:
    asked = "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"
    return git(_ASKER, folder, *asked).split()[-1]  # A warning may come first.
