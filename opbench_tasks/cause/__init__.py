"""Finds an alert's cause: the first bad build, what differs in that build, and a reproducer."""
