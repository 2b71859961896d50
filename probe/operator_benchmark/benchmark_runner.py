"""`benchmark_runner.main()` runs a benchmark file as a script."""

from opbench_probe.script.driver import main

__all__ = ["main"]
