"""Decides which files a benchmark's imports lead to, in each kind of target."""
