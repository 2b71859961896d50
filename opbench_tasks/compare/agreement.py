"""The result of a check of outputs, in words."""

from collections.abc import Iterable

from opbench_probe.messages.checking import Agreement


def fault_in_words(agreement: Agreement) -> str:
    """Say how the outputs differ, and what tolerance would let them pass."""
    passing = agreement.passing_tolerance
    return f"{agreement.words}" + (f"; a tolerance of {passing:g} would pass it" if passing else "")


def causes_in_words(gaps: Iterable[Agreement]) -> str:
    """Name each reason for which those checks could not be made, once."""
    return ", ".join(dict.fromkeys(str(gap.cause) for gap in gaps))
