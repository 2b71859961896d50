"""What `import opbench` gives in a target. A probe's copy of this file is that package."""

from opbench_probe.functions.decorator import benchmark
from opbench_probe.tracing.session import tracing as trace
from opbench_probe.tracing.trace_file import TraceError as OpbenchError

__all__ = ["OpbenchError", "benchmark", "trace"]
