"""Cases, and the ways to choose them."""

from dataclasses import dataclass, fields
from typing import Any

from opbench_probe.base.protocol import PYTEST_GROUP, TIMER_THREADS
from opbench_probe.messages.wire import Address


@dataclass(frozen=True, kw_only=True)
class CaseLabels:
    """What a comparison, a finding and a series each say of their case."""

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
    case_id: str
    case_name: str
    op: str
    device: str
    direction: str
    tag: str
    params: dict[str, str]
    file: str  # Absolute, or relative for the built-in suite.
    config_id: str  # With `file`, how a probe finds it.
    grad_input: int = 0  # N for `bwdN`.
    framework: str = "pytorch"
    mode: str = "eager"
    benchmark_version: str = "1"
    former_op: str | None = None  # What a renamed operator was first called.
    calls_per_step: int | None = None  # In a traced suite.
    variant: str = ""  # Its name ends with it.
    former_name: str | None = None  # From before an axis was added, or its variant renamed.

    @property
    def shared_name(self) -> str:
        """The name that all its variants have in common."""
        if PYTEST_GROUP in self.params:
            return self.params[PYTEST_GROUP]
        return self.case_name.removesuffix(f"_{self.variant}") if self.variant else self.case_name

    @property
    def has_own_threads(self) -> bool:
        """Whether it takes all the cores, or as many as its `Timer` names."""
        return self.params.get("threads") == "all" or TIMER_THREADS in self.params

    @property
    def address(self) -> Address:
        return Address(self.file, self.config_id, self.grad_input, self.variant)

    def labels(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in LABELS}


@dataclass(frozen=True)
class Selection:
    """An empty tuple means all: every operator, every device, the built-in suite."""

    tag: str = "short"
    operators: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    suite: tuple[str, ...] = ()
    modes: tuple[str, ...] = ("eager",)
    exclude: tuple[str, ...] = ()  # Patterns of the suite's files that are left out.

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
