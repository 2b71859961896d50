"""Runs a benchmark file as a script: in one process, with operator_benchmark's flags and outputs."""
