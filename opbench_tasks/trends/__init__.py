"""Levels: what all of a series' comparisons say together about each of its builds."""
