"""Profiles a case and records a reproducer for it, inside the target, for `opbench explain`."""
