"""How many probes fit into memory, and how much each may take."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from opbench_tasks.measure.cards import all_cards, visible_cards
from opbench_tasks.measure.shortages import Shortage
from opbench_tasks.measure.timing import Timing

_LEAST_BYTES = 1 << 30  # For a probe with a CUDA build of torch, and small inputs.
_FORK_BYTES = 1 << 29  # It shares torch with its interpreter.


@dataclass(frozen=True)
class MemoryBudget:
    timing: Timing
    side_bytes: int  # For all the probes of one side.
    lanes: int = 1  # That share it.

    @classmethod
    def now(cls, timing: Timing, sides: int) -> "MemoryBudget":
        # A shard with one GPU of several leaves the shards on the others their share.
        shards = len(all_cards()) if len(visible_cards()) == 1 else 1
        return cls(timing, int(0.8 * free_bytes() / shards / sides))

    @property
    def most_probes(self) -> int:
        return max(1, min(self.timing.processes, self.side_bytes // _LEAST_BYTES))

    @property
    def most_lanes(self) -> int:
        """The interpreters take as much as one more lane."""
        return max(1, self.side_bytes // (self.most_probes * _FORK_BYTES) - 1)

    def limit_bytes(self, probes: int) -> int:
        """Return the limit for each of so many probes. Each holds the case's inputs."""
        if self.timing.memory_limit_mb:
            return self.timing.memory_limit_mb << 20
        return max(_LEAST_BYTES, self.side_bytes // probes // self.lanes)

    def fewer_may_fit(self, shortage: Shortage | None) -> bool:
        if shortage == Shortage.PAST_ITS_LIMIT:  # A limit that the user has set stays as it is.
            return not self.timing.memory_limit_mb
        return shortage in (Shortage.DEVICE_REFUSED, Shortage.KILLED)

    def is_short(self, shortage: Shortage | None) -> bool:
        return shortage == Shortage.HOST_REFUSED or self.fewer_may_fit(shortage)

    def is_too_small(self, shortage: Shortage | None) -> bool:
        """Say whether a single probe's failure shows a lack of memory. A signal stays a crash."""
        return self.is_short(shortage) and shortage != Shortage.KILLED


def free_bytes(group: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the machine's free memory, or the container's if that is less."""
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError, KeyError):  # It may have no limit, which reads "max".
        used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return min(free, int((group / "memory.max").read_text()) - int(used["anon"]))
    return free
