"""Levels: each build's relative time, estimated from all the comparisons of its series."""
