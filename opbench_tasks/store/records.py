"""The record of a run: what was planned, and what came back."""

import re
import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from enum import StrEnum
from functools import cache
from typing import Literal
from urllib.parse import quote

from pydantic import BaseModel, Field

from opbench_probe.protocol import digest
from opbench_tasks.base.cases import BrokenFile, Case, Selection
from opbench_tasks.base.verdicts import Status, Urgency
from opbench_tasks.measure.target import Target
from opbench_tasks.store.sentences import doubts_its_baseline
from opbench_tasks.targets.builds import Build


def new_run_id(due: datetime, schedule: str | None = None) -> str:
    """Ids sort by time, to the millisecond. A scheduled night has one id, whoever asks."""
    due, mark = due.astimezone(UTC), digest(schedule)[:4] if schedule else secrets.token_hex(2)
    return f"{due:%Y%m%d-%H%M%S}-{due.microsecond // 1000:03}{mark}"


@cache
def run_time(run_id: str) -> datetime:
    return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)


def site_page(track: str) -> str:
    """Where a track's dashboard lies in the store's site. No name leads out of that."""
    return re.sub(r"^\.", "%2E", quote(track, safe="")) + "/index.html"


class Batch(BaseModel):
    """The cases of one operator, device and mode: one task, and one Parquet file."""

    number: int
    op: str
    device: str
    cases: list[Case]


class Shard(BaseModel):
    number: int
    pool: str
    batches: list[Batch]

    def cases(self) -> Iterator[Case]:
        return (case for batch in self.batches for case in batch.cases)

    def problem(self, why: object) -> str:
        return f"shard {self.number} ({self.pool}): {why}"


class Lack(BaseModel, frozen=True):
    """Something that keeps a run from being all clear."""

    what: str  # For the first line, in our own words alone.
    why: str
    urgency: Urgency = Urgency.LOOK
    # A baseline may have run today's code, and so can confirm a slowdown but not rule one out.
    doubts_baseline: bool = Field(default_factory=lambda own: doubts_its_baseline(own["what"]))


class ShardRecord(BaseModel):
    """What a shard has found on its worker, beside its rows."""

    build: Build | None = None
    files: dict[str, str] = {}  # The digest of each benchmark file.
    batches: list[Batch] = []  # The cases that are declared there, and were not on the planner.
    lacks: list[Lack] = []
    disagreements: dict[str, str] = {}  # By case: how a variant differs from its reference.
    # What is no part of a build, and may move its times: a mark of each variable and data file.
    surroundings: dict[str, str] = {}


class RunTargets(BaseModel):
    """The targets of a run, resolved."""

    target: Target = Target()
    baseline: Target | None = None  # By default each shard takes its pool's last build.
    anchor: Target | None = None
    follows: list[str] = []  # The target's requirements that ask its index for the newest version.

    def targets(self) -> list[Target]:
        return [target for target in (self.target, self.baseline, self.anchor) if target]


class Plan(RunTargets):
    run_id: str
    started_at: datetime
    track: str
    selection: Selection
    broken_files: list[BrokenFile]
    shards: list[Shard]
    lineups: dict[str, RunTargets] = {}  # Of the pools that have targets of their own.
    size: int = 0  # The cases of all its shards: each has its chance of a false alarm.
    files: list[str] = []  # The suite's, less the built-in ones.
    declared: str = ""  # The digest of the configs that they declare on the planner's machine.
    scouts: list[int] = []  # The shards that add what the files declare on their pools alone.
    unmet: str | None = None  # Why the planner's cases are not all that were asked for.
    schedule: str | None = None
    unattended: bool = False  # A scheduler has started it.
    posted: bool = True
    paired: bool = True  # False if no earlier build is to be run.
    imported: bool = False  # From another harness's file. No track takes it in.
    stop_at: datetime | None = None  # For the shards. It leaves the report time.
    deadline: datetime | None = None
    failure: str | None = None  # Why it has no shards: planning failed, or it never started.

    def cases(self) -> Iterator[Case]:
        return (case for shard in self.shards for case in shard.cases())

    def suite_files(self) -> list[str]:
        return self.files or [*dict.fromkeys(case.file for case in self.cases())]

    def with_batches(self, number: int, batches: Sequence[Batch]) -> "Plan":
        """Return the plan with these batches in that shard, if they are not yet."""
        shard = self.shards[number]
        new = [b for b in batches if b.number not in {own.number for own in shard.batches}]
        shards = [*self.shards]
        shards[number] = shard.model_copy(update={"batches": [*shard.batches, *new]})
        size = self.size + sum(len(batch.cases) for batch in new)
        return self.model_copy(update={"shards": shards, "size": size})

    def part(self, shards: Sequence[Shard]) -> "Plan":
        """Return the plan of some shards of one pool, with its targets. No case is in it twice."""
        return self.model_copy(update=dict(self.lineups.get(shards[0].pool, ()), shards=shards))

    def problem_for_every_shard(self, why: str) -> dict[int, str]:
        """Return the same problem for each shard, by its number."""
        return {shard.number: shard.problem(why) for shard in self.shards}

    def by_pool(self) -> list["Plan"]:
        pools = dict.fromkeys(shard.pool for shard in self.shards)
        return [self.part([s for s in self.shards if s.pool == pool]) for pool in pools]


class Outcome(BaseModel):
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
    statuses: dict[Status, int]  # How many rows came back with each.
    lost_case_ids: list[str]  # Planned, but with no row.
    shard_problems: dict[int, str]  # By shard: why it did not finish.
    restarts: tuple[str, ...] = ()  # Why shards were run again.
    durations_s: dict[str, float] = {}  # The mean of a case, by `duration_key`.
    creeping: list[str] = []  # What its summary has named so.
    post_to: list[str] = []  # The destinations that are owed its summary.


class Receipt(BaseModel):
    """What one destination has got of a run."""

    edition: str  # A run that was resumed has more to tell.
    sent: list[str] = []  # The keys of the messages that it took.
    tried_at: datetime
    error: str | None  # None once it has them all.
    is_final: bool = False  # Only a person can mend the error, so it is not tried again unasked.
    is_under_way: bool = False  # A report has begun to post, and has not said how that went.


def duration_key(pool: str, case: Case) -> str:
    mode = "" if case.mode == "eager" else f"/{case.mode}"
    return f"{pool}/{case.tag}/{case.device}/{case.op}{mode}"


class Timetable(BaseModel):
    since: dict[str, datetime]  # When each schedule, in its present form, came into force.
    tracks: dict[str, str] = {}  # The track of each.


class BisectVerdict(StrEnum):
    FOUND = "found"
    GRADUAL = "gradual"
    UNCLEAR = "unclear"
    NO_DIFFERENCE = "no difference"
    UNFINISHED = "unfinished"


class BisectAnswer(BaseModel):
    """One row of `opbench bisect`. docs/alerts.md explains the fields."""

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
    kind: DecisionKind
    subject: str  # An alert; a run, to void it or accept its suspects; for "annotate" a date.
    note: str = ""
    until: date | None = None  # The first day on which a muted alert counts again.
    answers: list[BisectAnswer] = []
    made_at: datetime
    after_run: str | None = None  # The last finished run of the subject's track, at that time.
