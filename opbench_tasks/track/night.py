"""A stored run, in the form in which a track takes it in: a night for each pool."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from pydantic import TypeAdapter

from opbench_probe.protocol import digest
from opbench_tasks.cases import LABELS, Case
from opbench_tasks.compare.trial import Comparison
from opbench_tasks.store.records import Plan
from opbench_tasks.store.schema import FACETS
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build

_BUILD = TypeAdapter(Build)
RETRY = "retry"  # In place of a baseline's key: a failing case was tried again on its own.
REPLACED = "an earlier build has been replaced where it was installed"
MEANINGS = ("gb_per_s", "gflop_per_s", "limit_percent", "bound", "peak_bytes")
_COLUMNS = [
    *FACETS,
    *MEANINGS,
    *("case_id", "status", "error", "inputs", "median_us", "control_us", "samples_us"),
    *("build_id", "torch_version", "torch_commit", "versions", "duration_s", "pool"),
]


@dataclass(frozen=True)
class Result:
    """What judging needs of a row of the results."""

    case: Case
    lineage: str  # Its series, but for the inputs, which a failing case does not show.
    pool: str
    testbed: str
    threads: int
    build: Build
    status: str
    error: str | None
    inputs: str | None
    median_us: float | None
    control_us: float | None
    processes_us: list[float]
    duration_s: float
    meanings: dict[str, Any]

    @classmethod
    def of(cls, case: Case, build: Build, row: Mapping[str, Any]) -> "Result":
        name = case.case_name.replace(case.op, case.former_op or case.op, 1)
        copied = ("pool", "testbed", "threads", "status", "error", "inputs", "control_us")
        return cls(
            case=case,
            lineage=digest(case.case_id, name, *(row[facet] for facet in FACETS)),
            build=build,
            processes_us=[statistics.median(process) for process in row["samples_us"] or ()],
            median_us=row.get("median_us"),
            meanings={column: row.get(column) for column in MEANINGS},
            **{column: row[column] for column in (*copied, "duration_s")},
        )

    @property
    def place(self) -> tuple[str, str, int]:
        """What an alert watches. Unlike a series, it outlasts a new method or benchmark version."""
        return self.case.case_id, self.testbed, self.threads


@dataclass(frozen=True)
class Paired:
    """A comparison, and what it was made with."""

    role: str  # Why it was made: see docs/alerts.md.
    baseline: Build | None
    row: Comparison
    explanation: list[str] | None = None
    script: str | None = None


@dataclass(frozen=True)
class Night:
    plan: Plan  # A part that holds shards of one pool.
    results: dict[str, Result]  # By case.
    paired: dict[str, dict[str, Paired]]  # By case, and then by the baseline's key.

    @property
    def pool(self) -> str:
        return self.plan.shards[0].pool


def confirmed_failure(paired: Mapping[str, Paired]) -> Comparison | None:
    return next((p.row for p in paired.values() if p.row.verdict == "candidate failed"), None)


def read_nights(store: Store, plan: Plan) -> list[Night]:
    return [read_night(store, part) for part in plan.by_pool()]


def read_night(store: Store, plan: Plan) -> Night:
    run_id, shards = plan.run_id, {shard.number for shard in plan.shards}
    batches = {batch.number for shard in plan.shards for batch in shard.batches}
    cases = {case.case_id: case for case in plan.cases()}
    builds: dict[str, Build] = {}
    results = {}

    def own(row: Mapping[str, Any]) -> bool:
        return row["pool"] == plan.shards[0].pool and row["case_id"] in cases

    for row in filter(own, store.read_results(run_id, _COLUMNS, batches)):
        if row["build_id"] not in builds:
            builds[row["build_id"]] = Build.of(plan.target, row)
        results[row["case_id"]] = Result.of(cases[row["case_id"]], builds[row["build_id"]], row)

    paired: dict[str, dict[str, Paired]] = defaultdict(dict)
    parse = functools.cache(_BUILD.validate_json)
    names = [field.name for field in fields(Comparison) if field.name not in LABELS]
    columns = [*names, "case_id", "pool", "role", "baseline_build", "explanation", "script"]
    for row in filter(own, store.read_comparisons(run_id, columns, shards)):
        baseline = parse(row["baseline_build"]) if row["baseline_build"] else None
        comparison = Comparison(**cases[row["case_id"]].labels(), **{n: row[n] for n in names})
        key = baseline.key if baseline else RETRY
        if comparison.case_id in results:  # Or its result still waits on a worker's disk.
            leads = row["explanation"], row["script"]
            paired[comparison.case_id][key] = Paired(row["role"], baseline, comparison, *leads)
    return Night(plan, results, paired)


def write_paired(store: Store, night: Night) -> None:
    """Replace a shard's comparisons with those of the night, which is that shard's part."""
    plan, rows, texts = night.plan, [], {}
    for case_id, comparisons in night.paired.items():
        result = night.results[case_id]
        for key, paired in comparisons.items():
            row = vars(paired.row) | {
                "run_id": plan.run_id,
                "started_at": plan.started_at,
                "track": plan.track,
                "pool": night.pool,
                "threads": result.threads,
                "testbed": result.testbed,
                "build_id": result.build.build_id,
                "torch_version": result.build.torch_version,
                "role": paired.role,
                "explanation": paired.explanation,
                "script": paired.script,
            }
            if baseline := paired.baseline:
                if key not in texts:
                    texts[key] = _BUILD.dump_json(baseline).decode()
                row["baseline_build_id"], row["baseline_build"] = baseline.build_id, texts[key]
                row["baseline_torch_version"] = baseline.torch_version
            rows.append(row)
    store.write_comparisons(plan.run_id, plan.shards[0].number, rows)
