"""Runs the tests that are written for pytest-benchmark. Only this folder needs pytest."""
