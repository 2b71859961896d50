"""A slowdown or a failure that has been seen and not confirmed. It stands until it is settled."""

from dataclasses import dataclass

from pydantic import BaseModel

from opbench_tasks.base.cases import CaseLabels
from opbench_tasks.store.store import Store
from opbench_tasks.track.pool_run import Result
from opbench_tasks.track.series import is_expired

Place = tuple[str, str, int]  # A case, a testbed and a thread count.
FAILURE_RATIO = 2  # A case that fails weighs as much as one that takes twice the time.


@dataclass(frozen=True, kw_only=True)
class Suspect(CaseLabels):
    testbed: str
    threads: int
    series_key: str
    why: str  # It is still open.
    since_run: str  # The first to suspect it.
    began_run: str  # The first in which it was slow. History may need some runs to see a step.
    seen_run: str  # The last with a result for it.
    good: str  # The key of the build that it seems slower than, if that can tell,
    good_run: str  # and the run that timed that. An anchor has none.
    good_can_run: bool  # If not, no measurement can confirm it.
    # A suspected failure has none of these.
    before_us: float | None = None
    before_control_us: float | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    is_of_the_launch: bool = False  # These figures are not those of its kernel.
    is_displaced: bool = False  # Its baseline has become slower too, so no alert can cover it.
    is_abandoned: bool = False  # Its case has not been timed for long.
    is_recorded: bool = True  # If not, only a later reading of its run has found it.

    @classmethod
    def first_seen(cls, result: Result, run_id: str) -> "Suspect":
        """Return one that has no figures yet, and no build that could settle it."""
        return cls(
            **result.case.labels(),
            testbed=result.testbed,
            threads=result.threads,
            series_key=result.series_key,
            why="",
            since_run=run_id,
            began_run=run_id,
            seen_run=run_id,
            good="",
            good_run="",
            good_can_run=False,
        )

    def is_offered_by(self, run_id: str) -> bool:
        """Say whether accepting that run accepts it."""
        is_past_measuring = self.ratio and not self.good_can_run and self.began_run <= run_id
        return bool(is_past_measuring) or is_expired(self.seen_run, run_id)

    @property
    def may_be_accepted(self) -> bool:
        """Only one that no measurement is going to settle may be."""
        is_past_measuring = self.is_abandoned or bool(self.ratio and not self.good_can_run)
        return is_past_measuring and self.is_recorded

    @property
    def place(self) -> Place:
        return self.case_id, self.testbed, self.threads

    @property
    def size(self) -> float:
        return self.ratio or FAILURE_RATIO


class _Stored(BaseModel):
    suspects: list[Suspect]


def write_suspects(store: Store, run_id: str, suspects: list[Suspect]) -> None:
    """Store those that stand among the run's cases. They follow the settings, unlike alerts."""
    store.write_record(f"runs/{run_id}/suspects.json", _Stored(suspects=suspects))


def read_suspects(store: Store, run_id: str) -> list[Suspect]:
    stored = store.read_record(_Stored, f"runs/{run_id}/suspects.json")
    return stored.suspects if stored else []
