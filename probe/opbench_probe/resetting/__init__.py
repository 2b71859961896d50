"""Finds the state that a call changes, and restores it before the next call or case."""
