"""Makes a runnable copy of a build: a virtual environment that imports copies of all its code.

The copy reproduces the code's absolute paths under one folder, so that relative paths still work.
Each copied file is a hard link to an "object", a file in the cache that is named by its content's
digest.
"""

# A build has tens of thousands of files, and pathlib would take a third of the time.
# ruff: noqa: PTH103, PTH108, PTH110, PTH116, PTH119, PTH120, PTH121, PTH123

import errno
import os
import shutil
import struct
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from opbench_probe.base.protocol import KEPT_FILES
from opbench_probe.messages.describing import Root
from opbench_probe.surveying.contents import file_digest, stream_digest
from opbench_tasks.targets.code import Code

# How many parent folders a package may reach into: from site-packages up to the environment's lib.
_FOLDERS_LINKED = 3
_UNCHECKED = struct.pack("<I", 1)  # The flags of a .pyc that is used without checking its source.
_CHECKED = struct.pack("<I", 3)  # The flags of a .pyc that is checked against its source's hash.


def new_bytes(code: Code, objects: Path) -> int:
    """Return the total size of the code's files that are not yet in the `objects` folder."""
    held = {entry.name for entry in os.scandir(objects)}
    new = {own: file for root in code.roots for file, own in root.files.items() if own not in held}
    return sum(map(os.path.getsize, new.values()))


def make_copy(code: Code, folder: Path, objects: Path) -> None:
    files = folder / KEPT_FILES
    for root in code.roots:
        _copy_root(root, str(files), str(objects), code.cache_tag)
    for record in code.records:
        shutil.copytree(record, f"{files}{record}", copy_function=shutil.copyfile)
    _make_environment(code, folder)
    _link_the_rest(code, files)


def _copy_root(root: Root, files: str, objects: str, cache_tag: str) -> None:
    by_folder = defaultdict(list)
    for file in root.files:
        by_folder[os.path.dirname(file)].append(file)
    for folder, own in by_folder.items():
        has_source = any(file.endswith(".py") for file in own)
        os.makedirs(f"{files}{folder}{'/__pycache__' if has_source else ''}", exist_ok=True)
        for file in own:
            stored = f"{objects}/{root.files[file]}"
            if file in root.linkable:
                _link_the_installed(file, stored)
            if not _link(stored, files + file):
                _copy_file(file, files + file, root.files[file])
                # This comes last, so that an object is never incomplete.
                os.link(files + file, stored)
            if file.endswith(".py"):
                cached = f"{folder}/__pycache__/{os.path.basename(file)[:-3]}.{cache_tag}.pyc"
                stored += f".{cache_tag}"
                if not _link(stored, files + cached) and _copy_bytecode(
                    file, cached, files + cached
                ):
                    os.link(files + cached, stored)


def _link_the_installed(file: str, stored: str) -> None:
    """Make the object `stored` a hard link to the installed `file`, unless it exists and is intact.

    An existing object may be damaged, if the file that it was linked to has since been edited.
    """
    if os.path.exists(stored):
        if os.path.samefile(stored, file) or file_digest(stored) == os.path.basename(stored):
            return
        os.unlink(stored)
    with suppress(OSError):  # The file is on another file system, or belongs to another user.
        os.link(os.path.realpath(file), stored)


def _link(stored: str, copy: str) -> bool:
    """Create `copy` as a hard link to the object `stored`.

    Return False if no such object exists.
    """
    try:
        os.link(stored, copy)
    except FileNotFoundError:
        return False
    except FileExistsError:  # One root may be inside another.
        pass
    except OSError as error:
        # The object has too many links, or belongs to another user.
        if error.errno not in (errno.EMLINK, errno.EPERM):
            raise
        shutil.copy(stored, copy)
    return True


def _copy_file(file: str, copy: str, content: str) -> None:
    with open(file, "rb", buffering=0) as source, open(copy, "wb") as target:
        os.fchmod(target.fileno(), os.fstat(source.fileno()).st_mode & 0o777)
        if stream_digest(source, target.write) != content:
            raise OSError(f"{file} changed while it was being copied")


def _copy_bytecode(source: str, cached: str, copy: str) -> bool:
    """Copy the .pyc file `cached` if it exists and is up to date, and return whether it was copied.

    Without it, a process would compile the source and so have a different heap, which can change
    its times.
    """
    with suppress(FileNotFoundError, PermissionError), open(cached, "rb") as file:
        data, status = file.read(), os.stat(source)
        # Container images and distributions ship hash-based bytecode.
        has_a_hash = data[4:8] in (_UNCHECKED, _CHECKED)
        dated = struct.pack("<3I", 0, int(status.st_mtime) % 2**32, status.st_size)
        if has_a_hash or data[4:16] == dated:
            with open(copy, "wb") as target:
                target.write(data[:4] + (_CHECKED if has_a_hash else _UNCHECKED) + data[8:])
            return True
    return False


def _make_environment(code: Code, folder: Path) -> None:
    def kept(entry: str) -> str:
        copy = f"{folder / KEPT_FILES}{entry}"
        return copy if Path(copy).is_dir() and entry not in code.standard else entry

    python = Path(code.executable).resolve()
    site = folder / code.site
    for made in site, folder / "bin":
        made.mkdir(parents=True)
    (folder / "bin" / "python").symlink_to(python)
    (folder / "pyvenv.cfg").write_text(
        f"home = {python.parent}\ninclude-system-site-packages = false\n"
    )
    path, sites = [*map(kept, code.path), str(site)], [*map(kept, code.sites)]
    start = f"import site, sys; sys.path[:] = {path!a}; list(map(site.addsitedir, {sites!a}))\n"
    (site / "kept.pth").write_text(start)
    for root in code.redirected:
        (site / Path(root).name).symlink_to(f"{folder / KEPT_FILES}{root}")


def _link_the_rest(code: Code, files: Path) -> None:
    """Symlink the files around the copied packages, for code that reads outside its package.

    The links point to the current files, and not to copies.
    """
    entries = [Path(entry) for root in code.roots for entry in root.passed_over]
    around = {f for root in code.roots for f in Path(root.path).parents[:-1][:_FOLDERS_LINKED]}
    for folder in around:
        with suppress(PermissionError):
            entries += folder.iterdir()
    for entry in (entry for entry in entries if entry.name != "__pycache__"):
        link = Path(f"{files}{entry}")
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(entry)
