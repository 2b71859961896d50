"""Describes the jobs of a wave, and which jobs may share probe processes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opbench_probe.base.declarations import is_script
from opbench_tasks.base.cases import Case

CANDIDATE, BASELINE = 0, 1  # The indexes of the two builds in a wave's `sides`.
BUILT_IN = "the built-in suite"


@dataclass(frozen=True, eq=False)
class Job:
    """One case to time in a wave, with the options for timing and checking it."""

    case: Case
    effort: int = 1  # Multiplies the number of rounds, and the time allowed for them.
    inspect: bool = True  # Also record the case's output and peak memory.
    limits: bool = False  # Also measure the machine's peak rates for the candidate.
    tolerance: float | None = None  # For the output check; overrides the benchmark's tolerance.
    checks_a_variant: bool = False  # If the case is a variant, also check it against its reference.
    trace_code: bool = False  # Ask each build which code it has loaded.
    screened: tuple[int, ...] = ()  # The builds or variants to screen for pauses and drift.
    # The case is known to pause occasionally, so every probe measures its mean.
    uneven: bool = False
    unused_heap: bool = False  # The case is known to need probes that have run no other case.
    # A `resize` of the case's inputs, or a `script` to time in place of the case.
    instead: dict[str, str] = field(default_factory=dict)
    baseline: Case | None = None  # The case that the baseline times, if it differs from `case`.
    # If variants are given, the wave has one build and measures each variant. The first is `case`.
    variants: tuple[Case, ...] = ()
    unchecked: tuple[int, ...] = ()  # The indexes of the variants whose outputs are to be checked.
    # There are many variants, and this wave only needs to eliminate the clearly slow ones.
    is_preliminary: bool = False
    is_in_one_process: bool = False  # The case is timed in the process of a caller who is waiting.

    @property
    def isolation_key(self) -> str:
        """The key that decides which jobs may share probe processes: those with equal keys.

        CPU and accelerator cases get different keys, because inspecting a CPU case leaves hooks in
        its probe that would slow kernel launches.
        """
        key = "a reproducer" if "script" in self.instead else isolation_key_of(self.case.file)
        return f"{key} on a device" if self.is_on_a_device else key

    @property
    def is_on_a_device(self) -> bool:
        return self.case.device != "cpu"

    @property
    def depends_on_the_heap(self) -> bool:
        """Whether the case may need probes with a heap that no earlier case has used.

        This applies to CPU cases, except those of timer scripts: a script's set-up uses the heap
        anyway, and would have to run again for each case.
        """
        return not (self.is_on_a_device or is_a_script(self.case.file))

    def cases(self, sides: int) -> Sequence[Case]:
        """List the cases to measure: the variants, or else one case for each of `sides` builds."""
        return self.variants or [self.case, self.baseline or self.case][:sides]

    @property
    def needs_the_machine(self) -> bool:
        """Whether the job must run alone, with no other lane timing at the same time."""
        return self.case.has_own_threads or self.is_on_a_device


def isolation_key_of(file: str) -> str:
    """Return the key that decides which benchmark files may be loaded in the same probe.

    A user's file may change global settings, so its key is its own path. The built-in files change
    none, and all have the key BUILT_IN.
    """
    return file if Path(file).is_absolute() else BUILT_IN


def is_a_script(file: str) -> bool:
    return isolation_key_of(file) != BUILT_IN and is_script(Path(file))
