"""The record of a run: what was planned, and what came back."""

import secrets
from collections.abc import Iterator
from datetime import UTC, date, datetime
from functools import cache

from pydantic import BaseModel

from opbench_tasks.cases import BrokenFile, Case, Selection
from opbench_tasks.measure.target import Target

RUN_ID_PATTERN = r"\d{8}-\d{6}-[0-9a-f]{7}"


def new_run_id(started_at: datetime) -> str:
    """Ids sort by time, to the millisecond."""
    return f"{started_at:%Y%m%d-%H%M%S}-{started_at.microsecond // 1000:03}{secrets.token_hex(2)}"


@cache
def run_time(run_id: str) -> datetime:
    return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)


class Batch(BaseModel):
    """The cases of one operator on one device: one task, and one Parquet file."""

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


class Plan(BaseModel):
    run_id: str
    started_at: datetime
    track: str
    selection: Selection
    broken_files: list[BrokenFile]
    shards: list[Shard]
    target: Target = Target()  # Resolved, as are the next two.
    baseline: Target | None = None  # By default each shard takes its pool's last build.
    anchor: Target | None = None
    paired: bool = True  # False if no earlier build is to be run.

    def cases(self) -> Iterator[Case]:
        return (case for shard in self.shards for case in shard.cases())


class Outcome(BaseModel):
    run_id: str
    finished_at: datetime
    planned: int
    statuses: dict[str, int]  # How many rows came back with each.
    lost_case_ids: list[str]  # Planned, but with no row.
    shard_problems: dict[int, str]  # By shard: why it did not finish.


class Decision(BaseModel):
    kind: str  # accept or mute an alert, void a run, or annotate a date.
    subject: str
    note: str
    until: date | None  # The first day on which a muted alert counts again.
    made_at: datetime
