"""Judges a stored run against the earlier ones of its track. It writes nothing."""
