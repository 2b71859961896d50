"""The kinds of input on which torch chooses another kernel than it does for a square matrix."""
