"""This machine's cores: which are one physical core, how many may be used, and their caches."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opbench_tasks.measure.timing import Timing

_CPUS = Path("/sys/devices/system/cpu")


@dataclass(frozen=True)
class Caches:
    """Those of one core. The sizes of a common server stand in where the system tells none."""

    own_bytes: int = 1 << 19
    shared_bytes: int = 1 << 25
    shared_by: str = "all"  # The cores that have the same shared cache.


def physical_core(core: int) -> int:
    """Hyperthreads disturb each other, so they go by the number of the first."""
    with suppress(OSError):
        siblings = _CPUS / f"cpu{core}/topology/thread_siblings_list"
        return int(re.split(r"\D", siblings.read_text())[0])
    return core


def lane_cores(timing: Timing, threads: int) -> list[list[int]]:
    """List the cores of each lane that the machine allows. There is one if it cannot pin."""
    if not (fewest := timing.pinned_cores(threads)):
        return [[]]
    # The last ones first, since the first take most interrupts.
    cores = [*{physical_core(core): core for core in timing.all_cores()}.values()][::-1]
    cores = cores[: max(threads, int(min(cpu_quota(), len(cores))))]
    lanes = [sorted(cores[n : n + threads]) for n in range(0, len(cores) - threads + 1, threads)]
    return lanes[: timing.lanes] or [fewest]


def places_to_build(timing: Timing, threads: int) -> list[list[int]]:
    """List the first lane's cores, and those of each other that shares its cache and its memory."""
    first, *others = lane_cores(replace(timing, lanes=None), threads)
    return [first, *(own for own in others if caches_of(own[0]) == caches_of(first[0]))]


def cpu_quota(group: Path = Path("/sys/fs/cgroup")) -> float:
    """Return how many cores' time the container may use."""
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(
            OSError, ValueError
        ):  # No limit reads "max" in the first, and -1 in the second.
            quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
            if quota > 0:
                return quota / period
    return math.inf


def caches_of(core: int) -> Caches:
    with suppress(OSError, ValueError):
        *_, own, shared = sorted((_CPUS / f"cpu{core}/cache").glob("index*"))
        sizes = [int((one / "size").read_text().strip().rstrip("K")) << 10 for one in (own, shared)]
        return Caches(sizes[0], sizes[1], (shared / "shared_cpu_list").read_text())
    return Caches()


@contextmanager
def running_on(cores: list[int]) -> Iterator[None]:
    """Keep this thread, and what it starts, on those cores."""
    with ExitStack() as stack:
        if cores:
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        yield
