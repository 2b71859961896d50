"""Finds all the code that a suite runs, and hashes it to identify the build.

No torch is imported here.
"""
