"""Sends a run's summary to the destinations of the settings. Each kind of them is one file."""
