"""Keeps parallel lanes from disturbing each other through their shared cache and memory bus."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from opbench_tasks.measure.cores import Caches


class CacheBudget:
    """Limits the cases that are timed at the same moment to what fits in one shared CPU cache.

    `claim` blocks until the case's data fits. A case that fits in its core's private cache claims
    nothing. A case larger than the shared cache claims all of it, and so also has the memory bus to
    itself.
    """

    def __init__(self, caches: Caches) -> None:
        self._caches, self._free_bytes = caches, caches.shared_bytes
        # Claims queue here, so that small ones cannot starve a large one.
        self._queue = threading.Lock()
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
