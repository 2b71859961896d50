"""Answers a ranking's requests in the caller's own process, for `opbench.rank`."""
