"""The timers for the host and for accelerators, and the sizing of their blocks."""
