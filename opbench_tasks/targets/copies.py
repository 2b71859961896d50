"""Makes a runnable copy of a build: an environment whose path leads to copies of all its code.

The copy repeats the code's absolute paths below one folder, so that relative ones still lead where
they did. Each of its files is a hard link to an object that is named by its content.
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

_FOLDERS_LINKED = 3  # So far up may a package reach: from site-packages to its environment's lib.
_UNCHECKED = struct.pack("<I", 1)  # The flags of bytecode that holds whatever its source's date.
_CHECKED = struct.pack("<I", 3)  # Those of bytecode that holds if its source has a certain hash.


def new_bytes(code: Code, objects: Path) -> int:
    """Return the size of the files that no earlier copy holds."""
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
                os.link(files + file, stored)  # Last, so that an object is always whole.
            if file.endswith(".py"):
                cached = f"{folder}/__pycache__/{os.path.basename(file)[:-3]}.{cache_tag}.pyc"
                stored += f".{cache_tag}"
                if not _link(stored, files + cached) and _copy_bytecode(
                    file, cached, files + cached
                ):
                    os.link(files + cached, stored)


def _link_the_installed(file: str, stored: str) -> None:
    """Make the object a hard link, unless a sound one is there. An earlier link may be spoilt."""
    if os.path.exists(stored):
        if os.path.samefile(stored, file) or file_digest(stored) == os.path.basename(stored):
            return
        os.unlink(stored)
    with suppress(OSError):  # It lies on another file system, or is another user's.
        os.link(os.path.realpath(file), stored)


def _link(stored: str, copy: str) -> bool:
    """Put the object in the copy's place, and say whether there was one."""
    try:
        os.link(stored, copy)
    except FileNotFoundError:
        return False
    except FileExistsError:  # One root may lie in another.
        pass
    except OSError as error:
        if error.errno not in (errno.EMLINK, errno.EPERM):  # Too many links, or another user's.
            raise
        shutil.copy(stored, copy)
    return True


def _copy_file(file: str, copy: str, content: str) -> None:
    with open(file, "rb", buffering=0) as source, open(copy, "wb") as target:
        os.fchmod(target.fileno(), os.fstat(source.fileno()).st_mode & 0o777)
        if stream_digest(source, target.write) != content:
            raise OSError(f"{file} has changed meanwhile")


def _copy_bytecode(source: str, cached: str, copy: str) -> bool:
    """Copy it if it is there and fresh. A process that compiles its source has another heap."""
    with suppress(FileNotFoundError, PermissionError), open(cached, "rb") as file:
        data, status = file.read(), os.stat(source)
        has_a_hash = data[4:8] in (_UNCHECKED, _CHECKED)  # As images and distributions ship it.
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
    """Put links to today's files around the copies, for code that reaches out of its package."""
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
