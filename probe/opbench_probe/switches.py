"""The process-wide settings of torch that benchmarks change, and that must not outlast them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import torch

_BACKENDS = """
    mkldnn.enabled quantized.engine cuda.matmul.allow_tf32
    cudnn.enabled cudnn.benchmark cudnn.deterministic cudnn.allow_tf32
"""


def _attribute(path: str) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    parent, _, name = path.rpartition(".")
    owner = attrgetter(parent)(torch.backends)
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


_SWITCHES: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "exact": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    # The CPU as a named default would put a hook into every call.
    "device": (
        lambda: torch.get_default_device(),
        lambda device: torch.set_default_device(None if device.type == "cpu" else device),
    ),
    **{path: _attribute(path) for path in _BACKENDS.split()},
}


def current() -> dict[str, Any]:
    values = {}
    for name, (read, _) in _SWITCHES.items():
        with contextlib.suppress(RuntimeError, AttributeError):  # Not in every build.
            values[name] = read()
    return values


DEFAULTS = current()


def changed(since: Mapping[str, Any] = DEFAULTS) -> dict[str, Any]:
    return {name: value for name, value in current().items() if value != since.get(name)}


def apply(values: Mapping[str, Any]) -> None:
    for name in changed(values).keys() & values.keys():
        with contextlib.suppress(RuntimeError):  # The quantized engine cannot go back to none.
            _SWITCHES[name][1](values[name])
