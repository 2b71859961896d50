"""Hashes the files that a target's build step may read, so that a change triggers a rebuild."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opbench_probe.base.protocol import digest
from opbench_probe.surveying.contents import digests_of, stamp, walk
from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import git
from opbench_tasks.targets.lending import Loan, loan_from
from opbench_tasks.targets.tree_build import commit_to_build, loan_to_a_tree, top_of
from opbench_tasks.targets.tree_files import tree_digest, tree_files
from opbench_tasks.targets.trees import is_a_tree

_PROJECT_FILES = ("pyproject.toml", "setup.py")
_WORD = re.compile(r"""[^\s'";&|<>()=\[\]]+""")
_QUOTED = re.compile(r"""(?<=['"])[^'"\[]+""")  # A quoted path, which may contain spaces.


def sources_digest(target: Target, digests: Path) -> str:
    """Return a digest of the target's current sources, ignoring files written by a build step.

    `digests` is the folder in which file digests are cached.
    """
    if is_a_tree(target):
        files = tree_files(target, top_of(target), commit_to_build(target))
        lent = None if target.requirements else loan_to_a_tree(target, files).identity
        return digest(tree_digest(target, top_of(target), files), lent)
    contents = []
    for place in _places(target):
        written = _written(place, digests)
        own = [file for file in _files(target, place) if written.get(file) != _stamp(file)]
        contents.append(sorted(digests_of(str(place), own, str(digests)).items()))
    lent = None if target.requirements else loan_to_a_build_step(target).identity
    return digest([own for own in contents if own], lent)


def loan_to_a_build_step(target: Target) -> Loan:
    places = _places(target)
    return loan_from(target, lambda folder: any(map(folder.is_relative_to, places)))


@contextmanager
def noting_what_it_writes(target: Target, digests: Path) -> Iterator[None]:
    """Record the files that the `with` block writes in the target's source folders.

    `sources_digest` treats these files as build outputs and ignores them, until someone edits them.
    """

    def stamps() -> dict[Path, dict[str, str]]:
        return {p: {file: _stamp(file) for file in _files(target, p)} for p in _places(target)}

    before = {file: own for files in stamps().values() for file, own in files.items()}
    try:
        yield
    finally:
        digests.mkdir(parents=True, exist_ok=True)
        for place, files in stamps().items():
            earlier = _written(place, digests)
            own = {
                f: now for f, now in files.items() if now == earlier.get(f) or now != before.get(f)
            }
            _note_of(place, digests).write_text(json.dumps(own))


def _places(target: Target) -> list[Path]:
    """Return the files and folders that the target's build command may read.

    They include its checkouts and the nearby paths that the command names. If the command names no
    Python project, they also include its whole working folder.
    """
    folder = Path(target.build_folder or Path.cwd())
    named = []
    for word in (word for kind in (_WORD, _QUOTED) for word in kind.findall(target.build or "")):
        # Most words are not paths, and some are invalid as paths.
        with suppress(OSError, RuntimeError):
            path = Path(os.path.normpath(folder / Path(word).expanduser()))
            named += [path] if word.strip("/") and (path.is_file() or path.is_dir()) else []
    projects = [path for path in named if any((path / name).exists() for name in _PROJECT_FILES)]
    # A distant folder, such as /usr/local/cuda or /tmp, holds tools or outputs, and not sources.
    near = [path for path in named if path.is_file() or path.parent.is_relative_to(folder.parent)]
    places = {*projects, *near, *map(Path, target.checkouts), *([] if projects else [folder])}
    return sorted(place for place in places if places.isdisjoint(place.parents))


def _files(target: Target, place: Path) -> list[str]:
    """List the files under `place`. In a git checkout, leave out the files that git ignores."""
    files, _ = walk(str(place))
    with suppress(WorkError):
        if (place / ".git").exists():
            listing = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
            ignored = {place / name for name in git(target, place, *listing).split("\0") if name}
            return [file for file in files if ignored.isdisjoint([Path(file), *Path(file).parents])]
    return files


def _stamp(file: str) -> str:
    with suppress(OSError):
        return stamp(file)
    return ""


def _written(place: Path, digests: Path) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return dict(json.loads(_note_of(place, digests).read_bytes()))
    return {}


def _note_of(place: Path, digests: Path) -> Path:
    return digests / f"written-{digest(str(place))}.json"
