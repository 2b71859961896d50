"""Decides how many probe processes fit in memory, and how much memory each may use."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from opbench_tasks.measure.cards import all_cards, visible_cards
from opbench_tasks.measure.shortages import Shortage
from opbench_tasks.measure.timing import Timing

_LEAST_BYTES = 1 << 30  # Enough for a probe with a CUDA build of torch and small inputs.
_FORK_BYTES = 1 << 29  # A forked probe needs less, since it shares torch with its interpreter.


@dataclass(frozen=True)
class MemoryBudget:
    timing: Timing
    side_bytes: int  # The memory for all the probes of one build.
    lanes: int = 1  # The number of lanes that share that memory.

    @classmethod
    def now(cls, timing: Timing, sides: int) -> "MemoryBudget":
        # A shard that uses one of several GPUs leaves equal shares for the other GPUs' shards.
        shards = len(all_cards()) if len(visible_cards()) == 1 else 1
        return cls(timing, int(0.8 * free_bytes() / shards / sides))

    @property
    def most_probes(self) -> int:
        return max(1, min(self.timing.processes, self.side_bytes // _LEAST_BYTES))

    @property
    def most_lanes(self) -> int:
        """The number of lanes that fit in memory, leaving one lane's worth for interpreters."""
        return max(1, self.side_bytes // (self.most_probes * _FORK_BYTES) - 1)

    def limit_bytes(self, probes: int) -> int:
        """Return the memory limit for each probe, when a build has `probes` of them in a lane."""
        if self.timing.memory_limit_mb:
            return self.timing.memory_limit_mb << 20
        return max(_LEAST_BYTES, self.side_bytes // probes // self.lanes)

    def fewer_may_fit(self, shortage: Shortage | None) -> bool:
        # Using fewer probes does not raise a limit that the user has set.
        if shortage == Shortage.PAST_ITS_LIMIT:
            return not self.timing.memory_limit_mb
        return shortage in (Shortage.DEVICE_REFUSED, Shortage.KILLED)

    def is_short(self, shortage: Shortage | None) -> bool:
        return shortage == Shortage.HOST_REFUSED or self.fewer_may_fit(shortage)

    def is_too_small(self, shortage: Shortage | None) -> bool:
        """Return whether this shortage, with only one probe running, means that the case is too
        large for the machine.

        A SIGKILL may have other causes, so it is reported as a crash instead.
        """
        return self.is_short(shortage) and shortage != Shortage.KILLED


def free_bytes(group: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the machine's free memory, or the container's free memory if that is less."""
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError, KeyError):  # A cgroup with no limit reads "max".
        used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return min(free, int((group / "memory.max").read_text()) - int(used["anon"]))
    return free
