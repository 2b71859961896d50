"""Describes this machine's CPU cores: hyperthreads, usable cores, and cache sizes."""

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
    """The cache sizes of one core.

    The defaults, those of a typical server, are used if the system does not report the sizes.
    """

    own_bytes: int = 1 << 19
    shared_bytes: int = 1 << 25
    shared_by: str = "all"  # The list of cores that share this core's last-level cache.


def physical_core(core: int) -> int:
    """Return the number of the first hyperthread on the same physical core as `core`.

    Hyperthreads of one physical core disturb each other, so they are treated as one core.
    """
    with suppress(OSError):
        siblings = _CPUS / f"cpu{core}/topology/thread_siblings_list"
        return int(re.split(r"\D", siblings.read_text())[0])
    return core


def lane_cores(timing: Timing, threads: int) -> list[list[int]]:
    """Divide the usable physical cores into lanes of `threads` cores, which time cases in parallel.

    If the system cannot pin processes to cores, return a single lane with an empty list of cores.
    """
    if not (fewest := timing.pinned_cores(threads)):
        return [[]]
    # Start with the highest-numbered cores, since the lowest handle most interrupts.
    cores = [*{physical_core(core): core for core in timing.all_cores()}.values()][::-1]
    cores = cores[: max(threads, int(min(cpu_quota(), len(cores))))]
    lanes = [sorted(cores[n : n + threads]) for n in range(0, len(cores) - threads + 1, threads)]
    return lanes[: timing.lanes] or [fewest]


def places_to_build(timing: Timing, threads: int) -> list[list[int]]:
    """List the sets of cores on which probes may build a case concurrently.

    These are the first lane's cores, and those of every other lane that shares its last-level cache
    and thus its memory.
    """
    first, *others = lane_cores(replace(timing, lanes=None), threads)
    return [first, *(own for own in others if caches_of(own[0]) == caches_of(first[0]))]


def cpu_quota(group: Path = Path("/sys/fs/cgroup")) -> float:
    """Return the container's CPU quota as a number of cores, or infinity if there is no quota."""
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(OSError, ValueError):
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
    """Pin this thread, and any process that it starts, to `cores` for the `with` block.

    An empty list leaves the affinity unchanged.
    """
    with ExitStack() as stack:
        if cores:
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        yield
