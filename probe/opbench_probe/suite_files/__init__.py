"""Imports a suite's benchmark files, and names the cases that they declare."""
