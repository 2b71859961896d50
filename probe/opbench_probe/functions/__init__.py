"""Benchmarks that are plain callables: functions, statements, and what scripts time."""
