"""Lists, hashes and clones the files of a git commit or of a working tree."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from opbench_probe.base.protocol import digest
from opbench_probe.surveying.contents import MARKERS
from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import git

_SUBMODULE = "commit"
# Skip the user's hooks, which are meant for their own checkouts. A git-lfs file that was never
# fetched stays a pointer.
_FOR_A_CHECKOUT = "-c", f"core.hooksPath={os.devnull}", "-c", "lfs.skipDownloadErrors=true"
_NO_PUSH = f"--config=remote.origin.pushurl={os.devnull}"  # The origin is the user's repository.


@dataclass(frozen=True)
class TreeFiles:
    """What a clone of a commit, or of the working tree, would hold."""

    ids: dict[str, str]  # By path: git's object id of each file, including those in submodules.
    # By path: the commit of each submodule that is not checked out.
    empty_submodules: dict[str, str]

    def has(self, path: PurePath) -> bool:
        """Return whether `path` is one of the files, or a folder that contains one of them."""
        return path.as_posix() in self.ids or path.as_posix() in self._folders

    @cached_property
    def _folders(self) -> set[str]:
        folders = {PurePath(name.rpartition("/")[0]) for name in self.ids}
        return {one.as_posix() for folder in folders for one in (folder, *folder.parents)}


def tree_files(target: Target, top: Path, commit: str | None) -> TreeFiles:
    """List the files of `commit` in the repository `top`, or of its working tree if that is None.

    Files with equal content get the same id, whether or not they are committed.
    """
    found, listing = TreeFiles({}, {}), _listing(target, top, commit or "HEAD")
    inner: dict[str, str | None] = {}
    for name, (kind, own) in listing.items():
        if kind != _SUBMODULE:
            found.ids[name] = own
        elif (top / name / ".git").exists():
            inner[name] = commit and own
        else:
            found.empty_submodules[name] = own
    uncommitted = [] if commit else _changed(target, top)
    for name in uncommitted:
        found.ids.pop(name, None)
        if (path := top / name).is_symlink():
            found.ids[name] = _as_git_names_it(os.fsencode(path.readlink()))
        elif path.is_file():
            found.ids[name] = _as_git_names_it(path.read_bytes())
        elif (path / ".git").exists():
            inner[name] = None
    for name, own_commit in inner.items():
        with _naming_the_submodule(name, own_commit):
            files = tree_files(target, top / name, own_commit)
        found.ids.update((f"{name}/{path}", own) for path, own in files.ids.items())
        found.empty_submodules.update((f"{name}/{p}", c) for p, c in files.empty_submodules.items())
    return found


def tree_digest(target: Target, top: Path, files: TreeFiles) -> str:
    """Return a digest of what a clone with these `files` would contain.

    It also covers which git-lfs objects have been fetched, since a clone contains only those.
    """
    large = Path(top, git(target, top, "rev-parse", "--git-common-dir").strip(), "lfs", "objects")
    fetched = sorted(file.name for file in large.glob("*/*/*"))
    return digest(sorted(files.ids.items()), sorted(files.empty_submodules.items()), fetched)


def clone(target: Target, top: Path, place: Path, commit: str | None) -> None:
    """Clone the repository `top` to `place` at `commit`, with its submodules.

    If `commit` is None, reproduce the working tree, including its uncommitted changes.
    """
    revision = commit or git(target, top, "rev-parse", "HEAD").strip()
    _fetch_missing_files(target, top, revision)
    git(target, top, "clone", "--quiet", "--shared", "--no-checkout", _NO_PUSH, ".", str(place))
    if (top / git(target, top, "rev-parse", "--git-path", "shallow").strip()).exists():
        git(target, place, "fetch", "--quiet", "--update-shallow", "origin", revision)
    git(target, place, *_FOR_A_CHECKOUT, "checkout", "--quiet", revision)
    # Git may succeed although some files are missing.
    if lacking := _names(target, place, "ls-files", "-z", "--deleted"):
        raise WorkError(f"git cannot check out {lacking[0]} of the commit {revision[:12]} in {top}")
    for name, (kind, own) in _listing(target, top, revision).items():
        if kind == _SUBMODULE and (top / name / ".git").exists():
            with _naming_the_submodule(name, own):
                clone(target, top / name, place / name, commit and own)
    if commit:
        return
    for name in _changed(target, top):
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


def _fetch_missing_files(target: Target, top: Path, revision: str) -> None:
    """If `top` is a partial clone, fetch the files of `revision` that it lacks.

    A partial clone fetches files on demand, but a clone made from it cannot.
    """
    listing = "rev-list", "--objects", "--missing=print", "--no-object-names", "--no-walk", revision
    if any(line.startswith("?") for line in git(target, top, *listing).splitlines()):
        nothing = git(target, top, "hash-object", "-t", "tree", os.devnull).strip()
        try:  # This reads every file, and fetches the missing ones in one request.
            git(target, top, "diff", "--shortstat", "--no-ext-diff", nothing, revision)
        except WorkError as error:
            why = f"this partial clone cannot fetch the files of the commit {revision[:12]}"
            raise WorkError(f"{why}: {error}") from None


@contextmanager
def _naming_the_submodule(name: str, commit: str | None) -> Iterator[None]:
    try:
        yield
    except WorkError as error:
        what = f"fetch the commit {commit[:12]} in" if commit else "in the submodule"
        raise WorkError(f"{what} {name}: {error}") from None


def _listing(target: Target, top: Path, commit: str) -> dict[str, tuple[str, str]]:
    """Map each path in the commit to its git object type and id."""
    entries = (e.partition("\t") for e in _names(target, top, "ls-tree", "-r", "-z", commit))
    return {name: (words.split()[1], words.split()[2]) for words, _, name in entries}


def _changed(target: Target, top: Path) -> list[str]:
    """List the paths that differ from HEAD, including untracked files.

    Files that git ignores are left out, as are untracked environments, stores and caches.
    """
    quiet = "-c", "core.safecrlf=false"  # Its warnings would be mixed into the file names.
    edited = _names(target, top, *quiet, "diff", "--name-only", "--no-renames", "-z", "HEAD")
    new = [Path(name) for name in _names(target, top, "ls-files", "-zo", "--exclude-standard")]
    marked = {path.parent for path in new if path.name in MARKERS} - {Path()}
    own = (p for p in new if marked.isdisjoint(p.parents) and "__pycache__" not in p.parts)
    return sorted({*edited, *map(str, own)})


def _names(target: Target, top: Path, *arguments: str) -> list[str]:
    return [name for name in git(target, top, *arguments).split("\0") if name]


def _as_git_names_it(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
