"""Small helpers that benchmark files use to make their configs and inputs."""

from __future__ import annotations

import random
from collections.abc import Iterable
from typing import Any


def numpy_random(dtype: Any, *shapes: int) -> Any:
    """Return an array of random numbers in [0, 1), cast to a NumPy dtype."""
    import numpy  # Imported here, since a target may not have NumPy.

    return numpy.asarray(numpy.random.random_sample(shapes)).astype(dtype)


def get_n_rand_nums(min_val: int, max_val: int, n: int) -> list[int]:
    """Return the same `n` distinct integers in [min_val, max_val) every time. Reseeds `random`."""
    random.seed(2**32 - 1)
    return random.sample(range(min_val, max_val), n)


def shape_to_string(shape: Iterable[object]) -> str:
    return ", ".join(map(str, shape))
