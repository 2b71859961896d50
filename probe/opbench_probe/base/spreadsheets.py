"""Keeps text in a CSV from being run. No torch is imported here."""

import re


def without_formulas(text: str) -> str:
    """A spreadsheet would run text that starts like a formula, wherever it splits the line."""
    return re.sub(r"""(^|[;\t\n])(?=[\s"]*[-=+@])""", r"\1'", text.replace("\r", "\n"))
