"""The import path that the interpreter began with. A probe imports this before torch."""

import sys

FIRST_PATH = tuple(sys.path)
