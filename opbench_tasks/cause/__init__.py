"""From an alert to its cause: the first bad build, what differs in it, and a reproducer."""
