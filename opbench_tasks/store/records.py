"""The records that the store keeps as JSON: plans, outcomes, receipts and decisions.

The names of their fields are stored, so they must not change.
"""

import re
import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from enum import StrEnum
from functools import cache
from typing import Literal
from urllib.parse import quote

from pydantic import BaseModel, Field

from opbench_probe.base.protocol import digest
from opbench_tasks.base.cases import BrokenFile, Case, Selection
from opbench_tasks.base.verdicts import Status, Urgency
from opbench_tasks.measure.target import Target
from opbench_tasks.store.sentences import doubts_its_baseline
from opbench_tasks.targets.builds import Build


def new_run_id(due: datetime, schedule: str | None = None) -> str:
    """Return an id that sorts by `due`, to the millisecond.

    For a schedule, the id depends only on its name and on `due`, so every process derives the same
    id for the same night. Otherwise the id ends in random digits.
    """
    due, mark = due.astimezone(UTC), digest(schedule)[:4] if schedule else secrets.token_hex(2)
    return f"{due:%Y%m%d-%H%M%S}-{due.microsecond // 1000:03}{mark}"


@cache
def run_time(run_id: str) -> datetime:
    return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)


def site_page(track: str) -> str:
    """Return the path of a track's dashboard in site/. The name is escaped to stay inside it."""
    return re.sub(r"^\.", "%2E", quote(track, safe="")) + "/index.html"


class Batch(BaseModel):
    """The cases of one operator, device and mode, which are timed as one task and share a file."""

    number: int
    op: str
    device: str
    cases: list[Case]


class Shard(BaseModel):
    """The batches that one worker of a pool times."""

    number: int
    pool: str
    batches: list[Batch]

    def cases(self) -> Iterator[Case]:
        return (case for batch in self.batches for case in batch.cases)

    def problem(self, why: object) -> str:
        return f"shard {self.number} ({self.pool}): {why}"


class CoverageGap(BaseModel, frozen=True):
    """A gap in what a run has checked, which keeps its summary from saying "All clear"."""

    what: str  # It goes into the summary's first line, so it must contain no text from a user.
    why: str
    urgency: Urgency = Urgency.LOOK
    # True if a baseline may have run the candidate's code. Such a baseline can confirm a slowdown,
    # but cannot rule one out.
    doubts_baseline: bool = Field(
        default_factory=lambda fields: doubts_its_baseline(fields["what"])
    )


class ShardRecord(BaseModel):
    """What a shard has found out on its worker, apart from its rows in the tables."""

    build: Build | None = None
    files: dict[str, str] = {}  # The digest of each benchmark file.
    # Cases that the suite declares on this worker, but not on the machine that planned the run.
    batches: list[Batch] = []
    lacks: list[CoverageGap] = []
    disagreements: dict[str, str] = {}  # By case id: how a variant differs from its reference.
    # Short digests of things outside the build that may affect its times, such as environment
    # variables, data files and the driver.
    surroundings: dict[str, str] = {}


class RunTargets(BaseModel):
    """The targets of a run, resolved."""

    target: Target = Target()
    baseline: Target | None = None  # If None, each shard uses the last build of its pool.
    anchor: Target | None = None
    # The target's unpinned requirements, which resolve to the newest version on its index.
    follows: list[str] = []

    def targets(self) -> list[Target]:
        return [target for target in (self.target, self.baseline, self.anchor) if target]


class Plan(RunTargets):
    """Everything that a run is to do. It is stored before the first case is timed."""

    run_id: str
    started_at: datetime
    track: str
    selection: Selection
    broken_files: list[BrokenFile]
    shards: list[Shard]
    lineups: dict[str, RunTargets] = {}  # By pool, for the pools that override the targets.
    size: int = 0  # The number of cases in all shards. The significance level is corrected for it.
    files: list[str] = []  # The suite's files, except the built-in ones.
    declared: str = ""  # A digest of the configs that those files declare on the planning machine.
    # The numbers of the shards that look for further cases, which only their pool's hardware has.
    scouts: list[int] = []
    # Why the planning machine could not find all the cases that were asked for.
    unmet: str | None = None
    schedule: str | None = None
    unattended: bool = False  # True if a scheduler started the run.
    posted: bool = True
    paired: bool = True  # False if no earlier build is to be run.
    imported: bool = False  # True for results from `opbench import`, which raise no alerts.
    stop_at: datetime | None = None  # When the shards must stop, to leave time for the report.
    deadline: datetime | None = None
    failure: str | None = None  # Why the run has no shards: planning failed, or it never started.

    def cases(self) -> Iterator[Case]:
        return (case for shard in self.shards for case in shard.cases())

    def suite_files(self) -> list[str]:
        return self.files or [*dict.fromkeys(case.file for case in self.cases())]

    def with_batches(self, number: int, batches: Sequence[Batch]) -> "Plan":
        """Return a copy in which shard `number` also has those of the batches that it lacked."""
        shard = self.shards[number]
        new = [b for b in batches if b.number not in {old.number for old in shard.batches}]
        shards = [*self.shards]
        shards[number] = shard.model_copy(update={"batches": [*shard.batches, *new]})
        size = self.size + sum(len(batch.cases) for batch in new)
        return self.model_copy(update={"shards": shards, "size": size})

    def part(self, shards: Sequence[Shard]) -> "Plan":
        """Return a copy with only these shards, which share a pool, and with that pool's targets.

        Two pools may time the same case, but a part has each case only once.
        """
        return self.model_copy(update=dict(self.lineups.get(shards[0].pool, ()), shards=shards))

    def problem_for_every_shard(self, why: str) -> dict[int, str]:
        """Return the same problem for each shard, by its number."""
        return {shard.number: shard.problem(why) for shard in self.shards}

    def by_pool(self) -> list["Plan"]:
        pools = dict.fromkeys(shard.pool for shard in self.shards)
        return [self.part([s for s in self.shards if s.pool == pool]) for pool in pools]


class Outcome(BaseModel):
    """How a run ended. It is written with the run's report."""

    run_id: str
    track: str
    tag: str
    started_at: datetime
    finished_at: datetime
    headline: str
    action_needed: bool
    failure: str | None
    torch_versions: list[str]
    planned: int
    statuses: dict[Status, int]  # The number of result rows with each status.
    lost_case_ids: list[str]  # The cases that were planned, but have no result row.
    shard_problems: dict[int, str]  # By shard: why it did not finish.
    restarts: tuple[str, ...] = ()  # Why shards were run again.
    durations_s: dict[str, float] = {}  # The mean seconds per case, by `duration_key`.
    creeping: list[str] = []  # The names of the creeps (slow drifts) in the run's summary.
    post_to: list[str] = []  # The destinations to which the summary must be posted.


class Receipt(BaseModel):
    """The record of which messages about a run one destination has received."""

    edition: str  # The version of the report. It changes when a resumed run has more to report.
    sent: list[str] = []  # The keys of the messages that the destination accepted.
    tried_at: datetime
    error: str | None  # None once every message has been accepted.
    is_final: bool = False  # True if only a person can fix the error, so posting is not retried.
    is_under_way: bool = False  # True from when posting starts until its result is recorded.


def duration_key(pool: str, case: Case) -> str:
    mode = "" if case.mode == "eager" else f"/{case.mode}"
    return f"{pool}/{case.tag}/{case.device}/{case.op}{mode}"


class Timetable(BaseModel):
    """The schedules as they were last seen, from which missed nights are detected."""

    since: dict[str, datetime]  # By schedule: when its current definition took effect.
    tracks: dict[str, str] = {}  # By schedule: its track.


class BisectVerdict(StrEnum):
    FOUND = "found"
    GRADUAL = "gradual"
    UNCLEAR = "unclear"
    NO_DIFFERENCE = "no difference"
    UNFINISHED = "unfinished"


class BisectAnswer(BaseModel):
    """The result of a bisection, which is one row of the output of `opbench bisect`."""

    verdict: BisectVerdict
    first_bad: str | None
    last_good: str | None
    start: str
    end: str
    case_id: str
    case_name: str
    op: str
    device: str
    direction: str
    mode: str
    change: str | None
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    baseline_us: float | None
    candidate_us: float | None
    untested: dict[str, str]
    commit_ranges: dict[str, str]
    link: str | None


DecisionKind = Literal["accept", "mute", "bisect", "void", "annotate"]


class Decision(BaseModel):
    """A person's decision about an alert, a run or a date, or the result of a bisection."""

    kind: DecisionKind
    # An alert's id; a run's id, to void the run or accept its suspects; or a date to annotate.
    subject: str
    note: str = ""
    until: date | None = None  # The first day on which a muted alert counts again.
    answers: list[BisectAnswer] = []
    made_at: datetime
    after_run: str | None = None  # The track's last finished run when the decision was made.
