"""Runs tests that were written for pytest-benchmark. Only this folder imports pytest."""
