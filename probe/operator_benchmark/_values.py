"""Small makers of values, which benchmark files use in their grids and inputs."""

from __future__ import annotations

import random
from collections.abc import Iterable
from typing import Any


def numpy_random(dtype: Any, *shapes: int) -> Any:
    """An array of random numbers of [0, 1), cast to a NumPy dtype."""
    import numpy  # A target need not have it.

    return numpy.asarray(numpy.random.random_sample(shapes)).astype(dtype)


def get_n_rand_nums(min_val: int, max_val: int, n: int) -> list[int]:
    """Distinct numbers below `max_val`, the same on every call. It seeds `random`."""
    random.seed(2**32 - 1)
    return random.sample(range(min_val, max_val), n)


def shape_to_string(shape: Iterable[object]) -> str:
    return ", ".join(map(str, shape))
