"""A suspect is a slowdown or failure that is not confirmed. It is kept until it is settled."""

from dataclasses import dataclass

from pydantic import BaseModel

from opbench_tasks.base.cases import CaseLabels
from opbench_tasks.store.store import Store
from opbench_tasks.track.pool_run import Result
from opbench_tasks.track.series import is_expired

Place = tuple[str, str, int]  # A case, a testbed and a thread count.
FAILURE_RATIO = 2  # For sorting, a failing case counts as one that takes twice as long.


@dataclass(frozen=True, kw_only=True)
class Suspect(CaseLabels):
    testbed: str
    threads: int
    series_key: str
    why: str  # Why it is neither confirmed nor dismissed.
    since_run: str  # The first run that suspected the case.
    began_run: str  # The run of its latest step. Accepting an earlier run does not accept it.
    seen_run: str  # The last run with a result for the case.
    good: str  # The key of the build that it seems slower than. Empty if no build can settle it.
    good_run: str  # The run that it seems slower than. Empty if `good` is an anchor.
    good_can_run: bool  # Whether `good` can still be run. If not, nothing can confirm it.
    # A suspected failure has none of the next five figures.
    before_us: float | None = None
    before_control_us: float | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    is_of_the_launch: bool = False  # The figures are for the launch, and not for the kernel.
    is_displaced: bool = False  # The baseline is slower too, so no alert can confirm it.
    is_abandoned: bool = False  # The case has not been timed for a month.
    is_recorded: bool = True  # False if it only appeared when its run was judged again.

    @classmethod
    def first_seen(cls, result: Result, run_id: str) -> "Suspect":
        """Return a new suspect, still without figures or a build that could settle it."""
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
        """Say whether accepting that run accepts this suspect."""
        cannot_be_measured = self.ratio and not self.good_can_run and self.began_run <= run_id
        return bool(cannot_be_measured) or is_expired(self.seen_run, run_id)

    @property
    def may_be_accepted(self) -> bool:
        """A suspect may be accepted only if no later measurement is going to settle it."""
        cannot_be_measured = self.is_abandoned or bool(self.ratio and not self.good_can_run)
        return cannot_be_measured and self.is_recorded

    @property
    def place(self) -> Place:
        return self.case_id, self.testbed, self.threads

    @property
    def size(self) -> float:
        return self.ratio or FAILURE_RATIO


class _Stored(BaseModel):
    suspects: list[Suspect]


def write_suspects(store: Store, run_id: str, suspects: list[Suspect]) -> None:
    """Store a run's suspects. They depend on the settings, so a replay cannot derive them."""
    store.write_record(f"runs/{run_id}/suspects.json", _Stored(suspects=suspects))


def read_suspects(store: Store, run_id: str) -> list[Suspect]:
    stored = store.read_record(_Stored, f"runs/{run_id}/suspects.json")
    return stored.suspects if stored else []
