"""Finds the cases of a suite, and gives them their names and ids."""
