"""What all the lanes of a wave share."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opbench_tasks.measure.building import Known
from opbench_tasks.measure.interpreters import Interpreters
from opbench_tasks.measure.job import Job, is_a_script
from opbench_tasks.measure.probe import Probe
from opbench_tasks.measure.timing import Timing


@dataclass
class WaveState:
    sides: Sequence[Interpreters]
    timing: Timing
    stopped: threading.Event = field(default_factory=threading.Event)
    known: dict[tuple[Interpreters, str], Known] = field(default_factory=dict)  # By side and case.
    apart: set[str] = field(default_factory=set)  # The configs whose variants need own probes.
    # It is shown one of the candidate's probes before each set of them ends.
    last_look: Callable[[Probe], None] = lambda _: None

    @property
    def threads(self) -> int:
        return max(side.target.thread_count(self.timing) for side in self.sides)

    def share_probes(self, job: Job) -> bool:
        """Say whether it has variants that take turns in the same probes.

        A script's do not: each runs its own set-up, which may set anything.
        """
        are_apart = is_a_script(job.case.file) or job.case.config_id in self.apart
        return bool(job.variants) and not are_apart

    def purpose(self, job: Job) -> object:
        """Probes serve one job after another for as long as this stays the same."""
        of_the_baseline = job.baseline and Job(job.baseline).home
        return [*self.sides], self.timing, job.home, of_the_baseline
