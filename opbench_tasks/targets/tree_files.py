"""The files of a commit or of a working tree: their digest, and a clone that holds them."""

import hashlib
import os
import shutil
from pathlib import Path

from opbench_probe.protocol import digest
from opbench_probe.surveying.contents import MARKERS
from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import git

_SUBMODULE = "commit"


def tree_digest(target: Target, top: Path, commit: str | None) -> str:
    """With no commit, digest the working tree. Equal files give one digest, committed or not."""
    files = {name: own for name, (_, own) in _listing(target, top, commit or "HEAD").items()}
    for name in () if commit else _changed(target, top):
        files.pop(name, None)
        if (path := top / name).is_symlink():
            files[name] = _as_git_names_it(os.fsencode(path.readlink()))
        elif path.is_file():
            files[name] = _as_git_names_it(path.read_bytes())
        elif (path / ".git").exists():
            files[name] = tree_digest(target, path, None)
    return digest(sorted(files.items()))


def clone(target: Target, top: Path, place: Path, commit: str | None) -> None:
    """Put the commit there with its submodules; or with none, the working tree as it is."""
    git(target, top, "clone", "--quiet", "--shared", "--no-checkout", ".", str(place))
    revision = commit or git(target, top, "rev-parse", "HEAD").strip()
    if (top / git(target, top, "rev-parse", "--git-path", "shallow").strip()).exists():
        git(target, place, "fetch", "--quiet", "--update-shallow", "origin", revision)
    git(target, place, "checkout", "--quiet", revision)
    for name, (kind, own) in _listing(target, top, revision).items():
        if kind == _SUBMODULE and (top / name / ".git").exists():
            try:
                clone(target, top / name, place / name, commit and own)
            except WorkError as error:
                raise WorkError(f"fetch the commit {own[:12]} in {name}: {error}") from None
    for name in () if commit else _changed(target, top):
        source, copy = top / name, place / name
        if (source / ".git").exists():
            if not (copy / ".git").exists():
                clone(target, source, copy, None)
            continue
        if copy.is_dir() and not copy.is_symlink():
            shutil.rmtree(copy)
        elif copy.is_symlink() or copy.exists():
            copy.unlink()
        if source.is_symlink() or source.is_file():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, copy, follow_symlinks=False)


def _listing(target: Target, top: Path, commit: str) -> dict[str, tuple[str, str]]:
    """By path: the kind of each entry, and its id."""
    entries = (e.partition("\t") for e in _names(target, top, "ls-tree", "-r", "-z", commit))
    return {name: (words.split()[1], words.split()[2]) for words, _, name in entries}


def _changed(target: Target, top: Path) -> list[str]:
    """List what differs from HEAD, less what git ignores, and environments, stores and caches."""
    quiet = "-c", "core.safecrlf=false"  # Its warnings would stand among the names.
    edited = _names(target, top, *quiet, "diff", "--name-only", "--no-renames", "-z", "HEAD")
    new = [Path(name) for name in _names(target, top, "ls-files", "-zo", "--exclude-standard")]
    marked = {path.parent for path in new if path.name in MARKERS} - {Path()}
    own = (p for p in new if marked.isdisjoint(p.parents) and "__pycache__" not in p.parts)
    return sorted({*edited, *map(str, own)})


def _names(target: Target, top: Path, *arguments: str) -> list[str]:
    return [name for name in git(target, top, *arguments).split("\0") if name]


def _as_git_names_it(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
