"""The state that all the lanes of a wave share."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opbench_tasks.measure.building import KnownSetup
from opbench_tasks.measure.interpreters import Interpreters
from opbench_tasks.measure.job import Job, is_a_script
from opbench_tasks.measure.probe import Probe
from opbench_tasks.measure.timing import Timing


@dataclass
class WaveState:
    sides: Sequence[Interpreters]
    timing: Timing
    stopped: threading.Event = field(default_factory=threading.Event)
    # By build and case id.
    known: dict[tuple[Interpreters, str], KnownSetup] = field(default_factory=dict)
    apart: set[str] = field(default_factory=set)  # Configs whose variants need separate probes.
    # Called with one of the candidate's probes before each set of probes ends.
    last_look: Callable[[Probe], None] = lambda _: None

    @property
    def threads(self) -> int:
        return max(side.target.thread_count(self.timing) for side in self.sides)

    def share_probes(self, job: Job) -> bool:
        """Return whether the job has variants that take turns in the same probe processes.

        The variants of a timer script never do, because each runs set-up code that may change any
        global setting.
        """
        are_apart = is_a_script(job.case.file) or job.case.config_id in self.apart
        return bool(job.variants) and not are_apart

    def purpose(self, job: Job) -> object:
        """Return a key for the job's probes. Probes are reused among jobs whose keys are equal."""
        of_the_baseline = job.baseline and Job(job.baseline).isolation_key
        return [*self.sides], self.timing, job.isolation_key, of_the_baseline
