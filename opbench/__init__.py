"""A nightly benchmark pipeline for PyTorch operators, and its history as DataFrames."""

from opbench._api import alerts, comparisons, levels, query, results, runs
from opbench._live import compare, rank, time
from opbench._trace import trace
from opbench_probe.functions.decorator import benchmark
from opbench_tasks.base.errors import OpbenchError

__all__ = [
    "OpbenchError",
    "alerts",
    "benchmark",
    "compare",
    "comparisons",
    "levels",
    "query",
    "rank",
    "results",
    "runs",
    "time",
    "trace",
]
