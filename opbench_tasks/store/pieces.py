"""Lets Arrow read pieces of large files through `Files`, so that the store has a single client."""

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

_LETTING_GO_S, _HOLDING_BACK_S = 2, 3
_open_files: "weakref.WeakSet[_File]" = weakref.WeakSet()


class Pieces(fs.FileSystemHandler):
    """It only opens files whose sizes are known. Arrow asks for nothing else."""

    def __init__(self, files: Files, sizes: Mapping[str, int]) -> None:
        self._files, self._sizes = files, sizes
        self.failure: Exception | None = None  # DuckDB would turn it into a text.
        self.most_bytes = math.inf  # While Arrow holds more, it gets no further piece.

    def open_input_file(self, path: str) -> pa.NativeFile:
        file = _File(self, path, self._sizes[path])
        _open_files.add(file)
        return pa.PythonFile(file, mode="r")

    def read(self, key: str, start: int, size: int) -> bytes:
        deadline = time.monotonic() + _HOLDING_BACK_S  # Its reader may wait for this very piece.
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
    def __init__(self, pieces: Pieces, key: str, size: int) -> None:
        self._pieces, self._key, self._size, self._position = pieces, key, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        if self.closed:
            raise OSError("the reading has been given up")
        data = self._pieces.read(self._key, self._position, min(size, self._size - self._position))
        self._position += len(data)
        return data


@atexit.register
def _wait_for_arrow() -> None:
    """An Arrow thread that lets go of a Python object while Python exits aborts the process."""
    deadline = time.monotonic() + _LETTING_GO_S
    while _open_files and time.monotonic() < deadline:
        for file in list(_open_files):
            file.close()  # A scan that was given up stops at its next read.
        del file
        time.sleep(0.01)
