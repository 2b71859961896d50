"""Lets Arrow read byte ranges of large files through `Files`, so that it needs no S3 client."""

import atexit
import io
import math
import time
import weakref
from collections.abc import Mapping
from typing import Any, NoReturn

import pyarrow as pa
from pyarrow import fs

from opbench_tasks.store.files import Files

_EXIT_WAIT_S = 2  # How long Python waits at exit for Arrow to release the open files.
_THROTTLE_WAIT_S = 3  # The longest that one read is delayed while Arrow holds too much memory.
_open_files: "weakref.WeakSet[_File]" = weakref.WeakSet()


class PiecewiseFileSystem(fs.FileSystemHandler):
    """A read-only file system for Arrow, which can only open files whose sizes are in `sizes`."""

    def __init__(self, files: Files, sizes: Mapping[str, int]) -> None:
        self._files, self._sizes = files, sizes
        # The last error of a read. It is kept here because DuckDB passes on only its text.
        self.failure: Exception | None = None
        self.most_bytes = math.inf  # Reads are delayed while Arrow has allocated more than this.

    def open_input_file(self, path: str) -> pa.NativeFile:
        file = _File(self, path, self._sizes[path])
        _open_files.add(file)
        return pa.PythonFile(file, mode="r")

    def read(self, key: str, start: int, size: int) -> bytes:
        # The wait is limited, since the memory may be freed only after this very read.
        deadline = time.monotonic() + _THROTTLE_WAIT_S
        while pa.total_allocated_bytes() > self.most_bytes and time.monotonic() < deadline:
            time.sleep(0.01)
        try:
            return self._files.read_piece(key, start, size) if size > 0 else b""
        except Exception as error:
            self.failure = error
            raise

    def get_type_name(self) -> str:
        return "opbench"

    def normalize_path(self, path: str) -> str:
        return path

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError

    open_input_stream = open_output_stream = open_append_stream = _refuse
    get_file_info = get_file_info_selector = create_dir = move = copy_file = _refuse
    delete_dir = delete_dir_contents = delete_root_dir_contents = delete_file = _refuse


class _File(io.RawIOBase):
    def __init__(self, filesystem: PiecewiseFileSystem, key: str, size: int) -> None:
        self._filesystem, self._key, self._size, self._position = filesystem, key, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        if self.closed:
            raise OSError("the scan of this file was cancelled")
        data = self._filesystem.read(
            self._key, self._position, min(size, self._size - self._position)
        )
        self._position += len(data)
        return data


@atexit.register
def _wait_for_arrow() -> None:
    """Wait until Arrow's threads have released every open file.

    A thread of Arrow that releases a Python object while Python is exiting aborts the process.
    """
    deadline = time.monotonic() + _EXIT_WAIT_S
    while _open_files and time.monotonic() < deadline:
        for file in list(_open_files):
            file.close()  # This stops an abandoned scan at its next read.
        del file
        time.sleep(0.01)
