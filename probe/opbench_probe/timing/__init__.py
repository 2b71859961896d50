"""Timers for the CPU and for accelerators, and the choice of how many calls to time at once."""
