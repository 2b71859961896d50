"""Turns what a user names into an environment that probes can run in, and says what it holds."""
