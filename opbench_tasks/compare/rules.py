"""The settings of a comparison."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from opbench_probe.base.tolerances import require_valid
from opbench_tasks.base.cases import Case, CaseLabels

WAVES_TO_CONFIRM = 3  # The first wave, which screens all cases, and two more.
_FALSE_ALARMS = 0.05  # The chance of at least one false alarm in a run whose builds do not differ.
_FEWEST_CASES = 1000  # A smaller comparison uses the significance level for this many cases.


@dataclass(frozen=True)
class Rules:
    threshold_percent: float = 3.0
    thresholds: dict[str, float] = field(default_factory=dict)  # By case name, operator or pattern.
    # For a single case's launch time, unless the case's own threshold is larger.
    launch_threshold_percent: float = 10.0
    # The standard deviation of the difference between two installations of the same build.
    installation_bias_percent: float = 0.5
    memory_threshold_percent: float = 10.0
    tolerance: float | None = None  # For outputs: the error's norm divided by the reference's norm.
    max_waves: int = 16
    budget_s: float = 3600.0  # For the waves after the first.

    def __post_init__(self) -> None:
        named = {f"thresholds.{pattern}": value for pattern, value in self.thresholds.items()}
        for name in ("threshold", "launch_threshold", "memory_threshold", "installation_bias"):
            named[f"{name}_percent"] = getattr(self, f"{name}_percent")
        named["budget_s"] = self.budget_s
        for name, value in named.items():
            if not 0 < value < float("inf"):
                raise ValueError(f"{name} must be above 0, not {value}")
        require_valid(self.tolerance)
        if self.max_waves < WAVES_TO_CONFIRM:
            raise ValueError(f"max_waves must be {WAVES_TO_CONFIRM} or more, to confirm anything")

    def threshold_for(self, case: Case | CaseLabels) -> float:
        """Return the case's threshold in percent. An exact name wins, then the first pattern."""
        names = (case.case_name, case.op)
        matches = [name for name in names if name in self.thresholds]
        matches += [p for p in self.thresholds if any(fnmatchcase(name, p) for name in names)]
        return self.thresholds[matches[0]] if matches else self.threshold_percent

    def alpha(self, cases: int) -> float:
        """Return the significance level for testing one case after one wave.

        It is Bonferroni-corrected for the number of `cases` and for the repeated tests of each
        case.
        """
        looks = self.max_waves - WAVES_TO_CONFIRM + 1
        return _FALSE_ALARMS / max(cases, _FEWEST_CASES) / looks
