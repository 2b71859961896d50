"""Judges a stored run against the earlier runs of its track, and builds its report."""
