"""What a wave is asked to do with one case."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opbench_probe.base.declarations import is_script
from opbench_tasks.base.cases import Case

CANDIDATE, BASELINE = 0, 1  # The places of a wave's sides.
BUILT_IN = "the built-in suite"


@dataclass(frozen=True, eq=False)
class Job:
    case: Case
    effort: int = 1  # It multiplies the rounds, and the time for them.
    inspect: bool = True  # Take its output and its peak memory.
    limits: bool = False  # And the machine's limits for the candidate.
    tolerance: float | None = None  # For its outputs, in place of the benchmark's own.
    checks_a_variant: bool = False  # If the case is one, check it against its reference too.
    trace_code: bool = False  # Ask each side what code it has loaded.
    screened: tuple[int, ...] = ()  # The sides or variants to look at for pauses and drift.
    uneven: bool = False  # It is known to pause now and then, so every probe takes its mean.
    unused_heap: bool = False  # It is known to need probes that no other case has used.
    instead: dict[str, str] = field(default_factory=dict)  # A `resize` or a `script`.
    baseline: Case | None = None  # What that side times, if it is not the same case.
    # With these, the wave has one side, and gives a measurement of each. The first is `case`.
    variants: tuple[Case, ...] = ()
    unchecked: tuple[int, ...] = ()  # Those of the variants that are to be inspected.
    is_a_heat: bool = False  # Its variants are many, and this wave need only find the clear losers.
    is_in_one_process: bool = False  # The caller's own, who waits for the answer.

    @property
    def home(self) -> str:
        """Inspecting a CPU's case leaves hooks in its probe, which would slow a GPU's launches."""
        home = "a reproducer" if "script" in self.instead else home_of(self.case.file)
        return f"{home} on a device" if self.is_on_a_device else home

    @property
    def is_on_a_device(self) -> bool:
        return self.case.device != "cpu"

    @property
    def minds_the_heap(self) -> bool:
        """A script's own set-up has used the heap, and would have to run again for each case."""
        return not (self.is_on_a_device or is_a_script(self.case.file))

    def cases(self, sides: int) -> Sequence[Case]:
        """List what is to be measured: the variants, or the case of each side."""
        return self.variants or [self.case, self.baseline or self.case][:sides]

    @property
    def needs_the_machine(self) -> bool:
        """Whether no other lane may run beside it."""
        return self.case.has_own_threads or self.is_on_a_device


def home_of(file: str) -> str:
    """Name the probes that may load a file. The built-in files set nothing, and so share theirs."""
    return file if Path(file).is_absolute() else BUILT_IN


def is_a_script(file: str) -> bool:
    return home_of(file) != BUILT_IN and is_script(Path(file))
