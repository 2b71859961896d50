"""Distributes a wave's jobs among its lanes, which run in parallel with one thread each."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from opbench_tasks.measure.cores import running_on
from opbench_tasks.measure.job import Job, is_a_script
from opbench_tasks.measure.lane import Lane
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.probe import Stopped


class Timed(NamedTuple):
    job: Job
    measurements: list[Measurement]  # One for each build, or for each variant.
    duration_s: float


def timed_on(lane: Lane, job: Job) -> Timed | None:
    started = time.monotonic()
    found = lane.measure(job)
    return Timed(job, found, time.monotonic() - started) if found else None


class Dealer:
    """Hands out jobs to the lanes in order.

    A lane stays with one benchmark file for as long as that file has jobs, because switching files
    means loading the new file in fresh probes.
    """

    def __init__(self, jobs: Sequence[Job], is_wanted: Callable[[Job], bool]) -> None:
        self._by_file: dict[str, deque[Job]] = {}
        for job in jobs:
            self._by_file.setdefault(job.case.file, deque()).append(job)
        self._is_wanted, self._lock = is_wanted, threading.Lock()
        self._files: dict[Lane, str] = {}
        # Jobs that ran out of memory, to be retried with no other lane running.
        self.put_off: list[Job] = []

    def run(self, lanes: Sequence[Lane], stopped: threading.Event) -> Iterator[Timed]:
        """Run the jobs on the lanes, and yield each result when it is ready.

        Closing the iterator stops the lanes.
        """
        ended: queue.SimpleQueue[Timed | BaseException | None] = queue.SimpleQueue()
        threads = [threading.Thread(target=self._work, args=(lane, ended.put)) for lane in lanes]
        try:
            for thread in threads:
                thread.start()
            for _ in threads:
                while (found := ended.get()) is not None:
                    if isinstance(found, BaseException):
                        raise found
                    yield found
        finally:
            stopped.set()
            for thread in threads:
                if thread.ident:
                    thread.join()
            stopped.clear()

    def _work(self, lane: Lane, tell: Callable[[Timed | BaseException | None], None]) -> None:
        try:
            with running_on(lane.cores), contextlib.closing(lane):
                while job := self._next(lane):
                    if timed := timed_on(lane, job):
                        tell(timed)
                    else:
                        self.put_off.append(job)
        except Stopped:
            pass
        except BaseException as error:
            tell(error)
        tell(None)

    def _next(self, lane: Lane) -> Job | None:
        with self._lock:
            while self._by_file:
                if (file := self._files.get(lane, "")) not in self._by_file:
                    taken = set(self._files.values())
                    free = [file for file in self._by_file if file not in taken]
                    # A script is not shared, since a second lane would have to run it from its
                    # start.
                    shared = [file for file in self._by_file if not is_a_script(file)]
                    if not (free or shared):
                        return None
                    longest = max(shared, key=lambda file: len(self._by_file[file]), default="")
                    file = self._files[lane] = free[0] if free else longest
                job = self._by_file[file].popleft()
                if not self._by_file[file]:
                    del self._by_file[file]
                if self._is_wanted(job):
                    return job
        return None
