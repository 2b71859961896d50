"""Saves `sys.path` as it was when Python started. A probe imports this module before torch."""

import sys

FIRST_PATH = tuple(sys.path)
