"""Checks a set-up and a machine, and says how to mend what is wrong."""
