"""Finds what a call changes, and puts it back before the next call or case."""
