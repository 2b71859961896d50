"""Measures a case's memory, bytes moved, FLOPs and outputs, in calls that are not timed."""
