"""Makes a run's rows of the table of pairs from its results and its comparisons."""

import math
from collections import defaultdict

import pyarrow as pa

from opbench_probe.base.protocol import digest
from opbench_tasks.base.cases import LABELS
from opbench_tasks.base.verdicts import COMPARED, Status
from opbench_tasks.compare.metrics import of_the_work
from opbench_tasks.compare.overall import error_of
from opbench_tasks.store.comparisons import read_comparison_rows
from opbench_tasks.store.records import CoverageGap
from opbench_tasks.store.schema import PAIRS
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.pool_run import is_sound

_LINE = ("track", "case_id", "testbed", "threads", "benchmark_version", "inputs")
_METHOD = ("method_version", "allocator", "l2_cache")
_BUILD = ("build_id", "torch_version", "torch_commit", "versions")
_OF_A_RESULT = {*_LINE, *_METHOD, *_BUILD, *LABELS, "run_id", "pool", "host", "timer"}
_LEAST_ERROR = 1e-4  # This keeps the weights of the fit finite.


def pairs_of(store: Store, run_id: str) -> pa.Table:
    """Derive a run's rows. Builds are identified by key, as two targets may share a build id."""
    plan, builds = store.read_plan(run_id), dict[tuple[str, str], Build]()
    targets = {part.shards[0].pool: part.target for part in plan.by_pool()}
    gaps = defaultdict[str, list[CoverageGap]](list)
    for shard in plan.shards:
        record = store.read_shard_record(run_id, shard.number)
        gaps[shard.pool] += record.lacks
        if record.build:
            builds[shard.pool, record.build.build_id] = record.build
    compared = defaultdict(list)
    for row in read_comparison_rows(store, run_id):
        work = of_the_work(row["metric"], row["metrics"])
        is_usable = row["verdict"] in COMPARED and is_sound(row["verdict"], gaps[row["pool"]])
        if is_usable and row["baseline"] and work and work.ratio and (error := error_of(work)):
            measured = math.log(work.ratio), max(error, _LEAST_ERROR)
            compared[row["pool"], row["case_id"]].append((row["baseline"].key, *measured))
    rows = store.read_results(run_id, [*_OF_A_RESULT, "status", "median_us", "peak_bytes"])
    store.require_whole(run_id)
    rows = [row for row in rows if row["status"] == Status.OK and row["pool"] in targets]
    for row in rows:
        if (own := (row["pool"], row["build_id"])) not in builds:
            builds[own] = Build.of(targets[row["pool"]], row)
        pairs = [p for p in compared[row["pool"], row["case_id"]] if p[0] != builds[own].key]
        timer = row["timer"] if row["device"] != "cpu" else None
        row |= {
            "line": digest(*(row[name] for name in _LINE)),
            "method": " ".join(filter(None, [*(row[name] for name in _METHOD), timer])),
            "build_key": builds[own].key,
            "build": str(builds[own]),
            "baseline_keys": [key for key, _, _ in pairs],
            "log_ratios": [log_ratio for _, log_ratio, _ in pairs],
            "errors": [error for _, _, error in pairs],
        }
    return pa.Table.from_pylist(rows, PAIRS)
