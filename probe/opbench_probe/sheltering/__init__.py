"""Keeps a timer script from changing any of the user's files.

opbench returns made-up times to a script's timer calls, and the script might save those over real
results. `shelter.py` is the entry point. No torch is imported here.
"""
