"""A tolerance that an author states. No torch is imported here."""

from __future__ import annotations

import math
from collections.abc import Mapping


def require_valid(stated: object) -> None:
    """It is None, a number, or a dict of numbers by variant."""
    for value in stated.values() if isinstance(stated, Mapping) else [stated]:
        is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
        if value is not None and not (is_number and 0 <= value < math.inf):
            raise ValueError(f"a tolerance must be 0 or more, such as 0.05, and not {value!r}")
