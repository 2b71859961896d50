"""Turns the target that a user names into a runnable environment, and identifies its build."""
