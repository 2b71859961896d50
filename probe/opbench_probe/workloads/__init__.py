"""Turns a declared case into a call that is ready to time, forward or backward."""
