"""What a wave is asked to do with one case."""

from dataclasses import dataclass, field
from pathlib import Path

from opbench_tasks.base.cases import Case

CANDIDATE, BASELINE = 0, 1  # The places of a wave's sides.
BUILT_IN = "the built-in suite"


@dataclass(frozen=True, eq=False)
class Job:
    case: Case
    effort: int = 1  # It multiplies the rounds, and the time for them.
    inspect: bool = True  # Take its output and its peak memory.
    limits: bool = False  # And the machine's limits for the candidate.
    trace_code: bool = False  # Ask each side what code it has loaded.
    screened: tuple[int, ...] = ()  # The sides to look at for pauses and drift.
    uneven: bool = False  # It is known to pause now and then, so every probe takes its mean.
    unused_heap: bool = False  # It is known to need probes that no other case has used.
    instead: dict[str, str] = field(default_factory=dict)  # A `resize` or a `script`.
    timer: str | None = None  # The one that it is known to need.
    baseline: Case | None = None  # What that side times, if it is not the same case.
    of_variants: bool = False  # That case is the reference, which an inspection holds this one to.

    @property
    def home(self) -> str:
        """Inspecting a CPU's case leaves hooks in its probe, which would slow a GPU's launches."""
        return home_of(self.case.file) + ("" if self.case.device == "cpu" else " on a device")

    def case_of(self, side: int) -> Case:
        return self.baseline if side == BASELINE and self.baseline else self.case

    @property
    def needs_the_machine(self) -> bool:
        """Whether no other lane may run beside it."""
        return self.case.all_threads or self.case.device != "cpu"


def home_of(file: str) -> str:
    """Name the probes that may load a file. The built-in files set nothing, and so share theirs."""
    return file if Path(file).is_absolute() else BUILT_IN
