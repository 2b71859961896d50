"""The `opbench` package as benchmark files see it in a target, where opbench is not installed.

This file is copied under that package's name into the probe's private folder.
"""

from opbench_probe.functions.decorator import benchmark
from opbench_probe.tracing.session import tracing as trace
from opbench_probe.tracing.trace_file import TraceError as OpbenchError

__all__ = ["OpbenchError", "benchmark", "trace"]
