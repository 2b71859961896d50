"""Decides which files a benchmark's imports resolve to, for each kind of target."""
