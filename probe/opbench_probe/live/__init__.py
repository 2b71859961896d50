"""Runs `opbench.rank` and `opbench.time` in the caller's own process, without a probe."""
