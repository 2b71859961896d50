"""Writes and reads a run's comparisons together with their rows in the table `metrics`."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter

from opbench_tasks.base.verdicts import Reason, Verdict
from opbench_tasks.compare.metrics import Metric, MetricResult
from opbench_tasks.store import sentences
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build

Row = dict[str, Any]

# The fields of a comparison that are stored in the table `metrics`.
TYPED = ("reason_code", "metric", "metrics")
_BUILD = TypeAdapter(Build)
_KEY = ["pool", "case_id", "baseline_key"]
_METRIC_FIELDS = [own.name for own in fields(MetricResult)]
_ALWAYS_READ = ["pool", "case_id", "device", "baseline_build", "verdict", "reason"]
_ALWAYS_READ += ["ratio", "ratio_low", "ratio_high"]


def write_comparison_rows(store: Store, run_id: str, shard: int, rows: Sequence[Row]) -> None:
    """Upload all the comparisons that a shard has made so far.

    Each row must have `baseline`, `explanation`, `script` and the fields in `TYPED`.
    """
    texts: dict[str, str] = {}
    for row in rows:
        if baseline := row["baseline"]:
            if baseline.key not in texts:
                texts[baseline.key] = _BUILD.dump_json(baseline).decode()
            row["baseline_key"], row["baseline_build"] = baseline.key, texts[baseline.key]
            row["baseline_build_id"] = baseline.build_id
            row["baseline_torch_version"] = baseline.torch_version
    # Write the metrics first, so that a killed shard leaves no comparison without them.
    store.write_shard_rows("metrics", run_id, shard, [m for row in rows for m in _metric_rows(row)])
    store.write_shard_rows("comparisons", run_id, shard, rows)
    if explained := [row for row in rows if row["explanation"] or row["script"]]:
        store.write_shard_rows("leads", run_id, shard, explained)


def read_comparison_rows(
    store: Store, run_id: str, columns: Iterable[str] = (), shards: set[int] | None = None
) -> list[Row]:
    """Read comparisons with those `columns`, and with `baseline`, the ratio and `TYPED`."""
    columns = list(dict.fromkeys([*_ALWAYS_READ, *columns]))
    if not (rows := store.read_shard_rows("comparisons", run_id, columns, shards)):
        return []
    metrics = defaultdict(list)
    names = [*_KEY, *_METRIC_FIELDS, "decides", "case_reason_code"]
    for row in store.read_shard_rows("metrics", run_id, names, shards):
        metrics[tuple(row[name] for name in _KEY)].append(row)
    parse = functools.cache(_BUILD.validate_json)
    for row in rows:
        baseline = row["baseline"] = parse(row["baseline_build"]) if row["baseline_build"] else None
        key = row["pool"], row["case_id"], baseline.key if baseline else None
        row["verdict"] = Verdict(row["verdict"])
        row |= _from_metrics(metrics[key]) if key in metrics else _from_reason_text(row)
    return rows


def _metric_rows(row: Row) -> Iterator[Row]:
    """Yield a comparison's rows for the table `metrics`.

    A comparison in which nothing was timed also gets one row, with its verdict and no ratio.
    """
    usual = Metric.TYPICAL if row["device"] == "cpu" else Metric.KERNEL
    deciding, results = row["metric"] or usual, [*row["metrics"]]
    if all(result.metric != deciding for result in results):
        code = row["reason_code"]
        results.append(MetricResult(metric=deciding, verdict=row["verdict"], reason_code=code))
    for result in results:
        of_the_case = {"decides": result.metric == deciding, "case_reason_code": row["reason_code"]}
        yield row | vars(result) | of_the_case


def _from_metrics(rows: list[Row]) -> Row:
    """Return the `TYPED` fields of a comparison, from its rows in the table `metrics`."""
    deciding, code, results = None, rows[0]["case_reason_code"], []
    for row in (row for row in rows if row["ratio"]):
        row["metric"], row["verdict"] = Metric(row["metric"]), Verdict(row["verdict"])
        row["reason_code"] = row["reason_code"] and Reason(row["reason_code"])
        results.append(MetricResult(**{name: row[name] for name in _METRIC_FIELDS}))
        deciding = row["metric"] if row["decides"] else deciding
    results.sort(key=lambda result: [*Metric].index(result.metric))
    return {"reason_code": code and Reason(code), "metric": deciding, "metrics": tuple(results)}


def _from_reason_text(row: Row) -> Row:
    """Return the `TYPED` fields of a comparison that was stored before `metrics` existed."""
    code = sentences.reason_code_in(row["verdict"], row["reason"] or "")
    return dict(zip(TYPED, (code, *sentences.metrics_in(row)), strict=True))
