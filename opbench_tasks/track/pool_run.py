"""Reads and writes one pool's part of a stored run: its results and its comparisons."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from opbench_probe.base.protocol import digest
from opbench_tasks.base.cases import LABELS, Case
from opbench_tasks.base.verdicts import OutputCheck, Status, Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.store.comparisons import TYPED, read_comparison_rows, write_comparison_rows
from opbench_tasks.store.records import CoverageGap, Plan
from opbench_tasks.store.schema import FACETS
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build

EFFICIENCY_COLUMNS = ("gb_per_s", "gflop_per_s", "limit_percent", "bound", "peak_bytes")
# A finding repeats these columns of its result too.
_DESCRIBING_COLUMNS = (
    *("timer", "launch_us", "l2_cache", "limit_gb_per_s", "limit_gflop_per_s"),
    *("inputs", "outputs", "testbed", "threads"),
)
_COLUMNS = [
    *FACETS,
    *EFFICIENCY_COLUMNS,
    *("limit_gb_per_s", "limit_gflop_per_s", "outputs"),
    *("case_id", "status", "error", "inputs", "median_us", "launch_us", "control_us", "samples_us"),
    *("build_id", "torch_version", "torch_commit", "versions", "duration_s", "pool", "timer"),
]


class Role(StrEnum):
    """Why a comparison was made. docs/alerts.md explains each."""

    BASELINE = "baseline"
    LAST_GOOD = "last good"
    ORIGIN = "origin"
    ANCHOR = "anchor"
    RETRY = "retry"  # A failing case was tried again on its own, with no baseline.


@dataclass(frozen=True)
class Result:
    """The part of a row of the results that judging needs."""

    case: Case
    series_key: str  # It identifies the series, except for the inputs: a failed case has none.
    pool: str
    testbed: str
    threads: int
    build: Build
    status: Status
    error: str | None
    inputs: str | None
    median_us: float | None
    launch_us: float | None
    control_us: float | None
    processes_us: list[float]
    duration_s: float
    efficiency_columns: dict[str, Any]
    benchmark_version: str
    file_digest: str | None

    @classmethod
    def of(cls, case: Case, build: Build, row: Mapping[str, Any], file: str | None) -> "Result":
        name = (case.former_name or case.case_name).replace(case.op, case.former_op or case.op, 1)
        # A device's timers differ by more than any threshold, so each has its own series.
        timer = [row["timer"]] if case.device != "cpu" and row.get("timer") else []
        copied = ("pool", "testbed", "threads", "error", "inputs", "control_us", "duration_s")
        return cls(
            case=case,
            series_key=digest(case.case_id, name, *(row[facet] for facet in FACETS), *timer),
            build=build,
            benchmark_version=row["benchmark_version"],
            file_digest=file,
            status=Status(row["status"]),
            processes_us=[statistics.median(process) for process in row["samples_us"] or ()],
            median_us=row.get("median_us"),
            launch_us=row.get("launch_us"),
            efficiency_columns={c: row.get(c) for c in EFFICIENCY_COLUMNS + _DESCRIBING_COLUMNS},
            **{column: row[column] for column in copied},
        )

    @property
    def place(self) -> tuple[str, str, int]:
        """The case, testbed and thread count. Unlike a series, this outlasts a new method."""
        return self.case.case_id, self.testbed, self.threads


@dataclass(frozen=True)
class BaselineComparison:
    """A comparison, with its baseline, the reason for making it, and any explanation of it."""

    role: Role
    baseline: Build | None
    row: Comparison
    explanation: list[str] | None = None
    script: str | None = None

    @property
    def key(self) -> str:
        return self.baseline.key if self.baseline else Role.RETRY


Comparisons = Mapping[str, BaselineComparison]  # One case's, by the baseline's key.


@dataclass(frozen=True)
class PoolRun:
    plan: Plan  # The part of the run's plan that has this pool's shards.
    results: dict[str, Result]  # By case.
    comparisons: dict[str, dict[str, BaselineComparison]]  # By case, then by the baseline's key.
    gaps: list[CoverageGap] = field(default_factory=list)
    disagreements: dict[str, str] = field(default_factory=dict)  # As in `ShardRecord`.

    @property
    def pool(self) -> str:
        return self.plan.shards[0].pool

    def comparisons_of(self, case_id: str) -> Comparisons:
        return self.comparisons.get(case_id, {})

    def sound_comparisons(self, case_id: str) -> Comparisons:
        own = self.comparisons_of(case_id)
        return {key: one for key, one in own.items() if is_sound(one.row.verdict, self.gaps)}


def is_sound(verdict: str, gaps: Iterable[CoverageGap]) -> bool:
    """Say whether a comparison with that verdict can be trusted.

    A baseline that may have run tonight's code can confirm a slowdown, but not rule one out.
    """
    return verdict == Verdict.SLOWER or not any(gap.doubts_baseline for gap in gaps)


def version_after_edit(declared: str, file_digest: str) -> str:
    """Return the benchmark version of the series that an edit to the file has started."""
    return f"{declared}+{file_digest[:7]}"


def confirmed_failure(comparisons: Comparisons) -> Comparison | None:
    return next(
        (p.row for p in comparisons.values() if p.row.verdict == Verdict.CANDIDATE_FAILED), None
    )


def read_pool_runs(store: Store, plan: Plan) -> list[PoolRun]:
    return [read_pool_run(store, part) for part in plan.by_pool()]


def read_pool_run(store: Store, plan: Plan) -> PoolRun:
    run_id, shards = plan.run_id, {shard.number for shard in plan.shards}
    batches = {batch.number for shard in plan.shards for batch in shard.batches}
    cases = {case.case_id: case for case in plan.cases()}
    records = [(shard, store.read_shard_record(run_id, shard.number)) for shard in plan.shards]
    builds = {record.build.build_id: record.build for _, record in records if record.build}
    files = {
        c.case_id: record.files.get(c.file) for shard, record in records for c in shard.cases()
    }
    results = {}

    def own(row: Mapping[str, Any]) -> bool:
        return row["pool"] == plan.shards[0].pool and row["case_id"] in cases

    for row in filter(own, store.read_results(run_id, _COLUMNS, batches)):
        if row["build_id"] not in builds:
            builds[row["build_id"]] = Build.of(plan.target, row)
        case = cases[row["case_id"]]
        results[case.case_id] = Result.of(case, builds[row["build_id"]], row, files[case.case_id])

    comparisons: dict[str, dict[str, BaselineComparison]] = defaultdict(dict)
    not_read = *LABELS, "output_gap", "timer"
    names = [own.name for own in fields(Comparison) if own.name not in not_read]
    columns = [*(name for name in names if name not in TYPED), "role", "explanation", "script"]
    for row in filter(own, read_comparison_rows(store, run_id, columns, shards)):
        row["output_check"] = row["output_check"] and OutputCheck(row["output_check"])
        found = Comparison(**cases[row["case_id"]].labels(), **{n: row[n] for n in names})
        if found.case_id in results:  # If not, its result is still on a worker's disk.
            leads = row["explanation"], row["script"]
            comparison = BaselineComparison(Role(row["role"]), row["baseline"], found, *leads)
            comparisons[found.case_id][comparison.key] = comparison
    gaps = [gap for _, record in records for gap in record.lacks]
    disagreements = {key: how for _, one in records for key, how in one.disagreements.items()}
    return PoolRun(plan, results, comparisons, gaps, disagreements)


def write_comparisons(store: Store, pool_run: PoolRun) -> None:
    """Replace a shard's stored comparisons. The plan must hold only that shard."""
    plan, rows = pool_run.plan, []
    for case_id, own in pool_run.comparisons.items():
        result = pool_run.results[case_id]
        for comparison in own.values():
            row = vars(comparison.row) | {
                "run_id": plan.run_id,
                "started_at": plan.started_at,
                "track": plan.track,
                "pool": pool_run.pool,
                "threads": result.threads,
                "testbed": result.testbed,
                "build_id": result.build.build_id,
                "torch_version": result.build.torch_version,
                "role": comparison.role,
                "baseline": comparison.baseline,
                "explanation": comparison.explanation,
                "script": comparison.script,
            }
            rows.append(row)
    write_comparison_rows(store, plan.run_id, plan.shards[0].number, rows)
