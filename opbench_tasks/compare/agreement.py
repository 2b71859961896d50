"""Puts the result of an output check into words."""

from collections.abc import Iterable

from opbench_probe.messages.checking import Agreement


def fault_in_words(agreement: Agreement) -> str:
    """Say how the outputs differ, and what tolerance would let them pass."""
    passing = agreement.passing_tolerance
    return f"{agreement.words}" + (f"; a tolerance of {passing:g} would pass it" if passing else "")


def causes_in_words(gaps: Iterable[Agreement]) -> str:
    """Return the distinct reasons why these output checks could not be made, joined by commas."""
    return ", ".join(dict.fromkeys(str(gap.cause) for gap in gaps))
