"""Validates the tolerance that a user gives for the check of outputs. No torch is imported here."""

from __future__ import annotations

import math
from collections.abc import Mapping


def require_valid(stated: object) -> None:
    """Raise ValueError unless `stated` is None, a finite number >= 0, or a dict of those."""
    for value in stated.values() if isinstance(stated, Mapping) else [stated]:
        is_valid = isinstance(value, (int, float)) and 0 <= value < math.inf
        if value is not None and (not is_valid or isinstance(value, bool)):
            raise ValueError(f"a tolerance must be 0 or more, such as 0.05, and not {value!r}")
