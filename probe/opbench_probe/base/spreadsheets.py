"""Stops spreadsheets from running text in a CSV file as a formula. No torch is imported here."""

import re


def without_formulas(text: str) -> str:
    """Put a quote before any part of the text that a spreadsheet could take for a formula.

    A spreadsheet may start a new cell at a semicolon, tab or newline, so those places count too.
    """
    return re.sub(r"""(^|[;\t\n])(?=[\s"]*[-=+@])""", r"\1'", text.replace("\r", "\n"))
