"""Keeps lanes from disturbing each other through the cache and the memory bus that they share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from opbench_tasks.measure.cores import Caches


class Room:
    """One shared cache. The cases that are timed at one moment must fit into it together.

    A case that fits its core's own cache claims none of it. One that streams from memory claims it
    all, and so has the bus to itself as well.
    """

    def __init__(self, caches: Caches) -> None:
        self._caches, self._free_bytes = caches, caches.shared_bytes
        self._queue = threading.Lock()  # So that small claims cannot keep a large one waiting.
        self._freed = threading.Condition()

    @contextmanager
    def claim(self, footprint_bytes: int) -> Iterator[None]:
        if footprint_bytes <= self._caches.own_bytes:
            yield
            return
        claimed = min(footprint_bytes, self._caches.shared_bytes)
        with self._queue, self._freed:
            self._freed.wait_for(lambda: claimed <= self._free_bytes)
            self._free_bytes -= claimed
        try:
            yield
        finally:
            with self._freed:
                self._free_bytes += claimed
                self._freed.notify()
