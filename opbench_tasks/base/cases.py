"""Benchmark cases, and the selection that chooses which of them to run."""

from dataclasses import dataclass, fields
from typing import Any

from opbench_probe.base.protocol import PYTEST_GROUP, TIMER_THREADS
from opbench_probe.messages.wire import Address


@dataclass(frozen=True, kw_only=True)
class CaseLabels:
    """The fields that identify a case, shared by comparisons, findings and series."""

    case_id: str
    case_name: str
    op: str
    device: str
    direction: str
    mode: str = "eager"

    def labels(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in LABELS}


LABELS = tuple(field.name for field in fields(CaseLabels))


@dataclass(frozen=True)
class Case:
    """One thing to time: an operator with one config, device, direction and mode."""

    case_id: str
    case_name: str
    op: str
    device: str
    direction: str
    tag: str
    params: dict[str, str]
    file: str  # An absolute path, or a relative one for the built-in suite.
    config_id: str  # A probe finds the case by this id and `file`.
    grad_input: int = 0  # The N of a `bwdN` case: the input whose gradient is timed.
    framework: str = "pytorch"
    mode: str = "eager"
    benchmark_version: str = "1"
    former_op: str | None = None  # The original name of an operator that has been renamed.
    # In a traced suite: how often one model step makes this call.
    calls_per_step: int | None = None
    variant: str = ""  # The implementation that is timed. `case_name` ends with this name.
    # The case's name before an axis was added or its variant was renamed.
    former_name: str | None = None

    @property
    def shared_name(self) -> str:
        """The case's name without its variant, which is the same for all variants of the case."""
        if PYTEST_GROUP in self.params:
            return self.params[PYTEST_GROUP]
        return self.case_name.removesuffix(f"_{self.variant}") if self.variant else self.case_name

    @property
    def has_own_threads(self) -> bool:
        """Whether the case sets its own thread count, by `threads="all"` or in its `Timer`."""
        return self.params.get("threads") == "all" or TIMER_THREADS in self.params

    @property
    def address(self) -> Address:
        return Address(self.file, self.config_id, self.grad_input, self.variant)

    def labels(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in LABELS}


@dataclass(frozen=True)
class Selection:
    """The filters that choose which cases to run.

    Empty `operators` or `devices` select all of them, and an empty `suite` selects the built-in
    suite.
    """

    tag: str = "short"
    operators: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    suite: tuple[str, ...] = ()
    modes: tuple[str, ...] = ("eager",)
    exclude: tuple[str, ...] = ()  # Patterns for the suite's files to leave out.

    @property
    def may_use_cuda(self) -> bool:
        return not self.devices or "cuda" in self.devices


TO_EXCLUDE = "To leave a file out, pass --exclude with its name"


@dataclass(frozen=True)
class BrokenFile:
    file: str
    error: str

    def __str__(self) -> str:
        return f"{self.file} failed to import: {self.error}"
