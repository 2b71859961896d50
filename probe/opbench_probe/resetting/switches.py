"""Detects that a case has changed one of torch's global settings, so that its probe is replaced.

Settings are found by name: any `set_x` function that has a matching `get_x` or `is_x`.
"""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch

_SETTER = re.compile(r"(_?)set_(\w+)")
_PLAIN = (bool, int, float, str, torch.dtype, torch.device)


class _Switch(NamedTuple):
    name: str
    read: Callable[[], object]
    write: Callable[[Any], object] | None = None


class Switches:
    def __init__(self) -> None:
        values = _read(_switches())
        self._values = {one: value for one, value in values.items() if isinstance(value, _PLAIN)}

    def are_unchanged(self) -> bool:
        return not self.changed()

    def changed(self) -> list[str]:
        now = _read(self._values)
        return [one.name for one, value in self._values.items() if now.get(one) != value]

    def put_back(self) -> None:
        for one, value in _read(self._values).items():
            if one.write and value != self._values[one]:
                with suppress(TypeError, RuntimeError):  # The setter needs other arguments.
                    one.write(self._values[one])


def _switches() -> Iterator[_Switch]:
    backends = [m for name, m in [*sys.modules.items()] if name.startswith("torch.backends.")]
    for module in torch, torch._C, *backends:
        names: dict[str, Any] = vars(module)
        for setter in (_SETTER.fullmatch(name) for name in [*names] if "set_" in name):
            # The probe itself sets the thread counts for each case.
            if setter and "threads" not in setter[2]:
                private, name = setter.groups()
                getters = f"{private}get_{name}", f"{private}is_{name}", f"is_{name}"
                found = (names[getter] for getter in getters if getter in names)
                yield from (_Switch(name, getter, names[setter[0]]) for getter in found)
    # These settings have no getter and setter with matching names.
    smallest = sys.float_info.min
    yield _Switch("flush_denormal", lambda: smallest / 2 == 0, torch.set_flush_denormal)
    yield _Switch("autocast", lambda: torch.is_autocast_enabled("cpu"))
    yield _Switch("inference_mode", torch.is_inference_mode_enabled)


def _read(switches: Iterable[_Switch]) -> dict[_Switch, object]:
    values = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for one in switches:
            with suppress(Exception):  # The getter needs arguments, or a missing device.
                values[one] = one.read()
    return values
