"""Keeps a timer script, which is told invented times, from changing any of the user's files.

`shelter.py` is the entry point. No torch is imported here.
"""
