"""Runs a benchmark file as a script, with operator_benchmark's flags and outputs."""
