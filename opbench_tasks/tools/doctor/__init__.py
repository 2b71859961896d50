"""Checks the configuration and the machine, and says how to fix what is wrong."""
