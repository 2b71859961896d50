"""Notices that a case has changed one of torch's settings, so that its probe can be replaced.

A setting is whatever torch has a getter and a setter for.
"""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch

_SETTER = re.compile(r"(_?)set_(\w+)")
_PLAIN = (bool, int, float, str, torch.dtype, torch.device)


class Switches:
    def __init__(self) -> None:
        values = _read(_getters())
        self._values = {read: value for read, value in values.items() if isinstance(value, _PLAIN)}

    def are_unchanged(self) -> bool:
        return _read(self._values) == self._values


def _getters() -> Iterator[Callable[[], object]]:
    backends = [m for name, m in [*sys.modules.items()] if name.startswith("torch.backends.")]
    for module in torch, torch._C, *backends:
        names: dict[str, Any] = vars(module)
        for setter in (_SETTER.fullmatch(name) for name in [*names] if "set_" in name):
            if setter and "threads" not in setter[2]:  # The probe sets these for each case.
                private, name = setter.groups()
                getters = f"{private}get_{name}", f"{private}is_{name}", f"is_{name}"
                yield from (names[getter] for getter in getters if getter in names)
    # These have no getter of their own name.
    smallest = sys.float_info.min
    yield lambda: smallest / 2 == 0  # Denormals are flushed.
    yield lambda: torch.is_autocast_enabled("cpu")
    yield torch.is_inference_mode_enabled


def _read(getters: Iterable[Callable[[], object]]) -> dict[Callable[[], object], object]:
    values = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for read in getters:
            with suppress(Exception):  # It needs arguments, or a device.
                values[read] = read()
    return values
