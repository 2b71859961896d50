"""Finds the devices that torch can use. A back end is a device's module, such as `torch.cuda`."""

from __future__ import annotations

import functools
import importlib
import json
import os
from collections.abc import Container
from contextlib import suppress
from typing import Any

import torch

from opbench_probe.base.protocol import IMPORTS


def targets_imports() -> list[str]:
    """Return the target's `imports` setting: modules to import first, such as a back end."""
    return list(json.loads(os.environ.get(IMPORTS, "[]")))


def import_back_ends() -> None:
    for name in targets_imports():
        importlib.import_module(name)


def backend_of(device: str) -> Any:
    """Return an accelerator's module, such as `torch.cuda`, or None for the CPU."""
    kind = device.partition(":")[0]
    backend = vars(torch).get(kind)
    return backend if kind != "cpu" and hasattr(backend, "synchronize") else None


def is_known(device: str) -> bool:
    """Say whether torch knows that kind of device, whether or not this machine has one."""
    with suppress(RuntimeError):
        return bool(torch.device(device))
    return False


def accelerators() -> list[str]:
    """Name the device types that torch has a back end for, without calling any driver."""
    return _accelerators(len(vars(torch)))


@functools.lru_cache(1)
def _accelerators(_names_in_torch: int) -> list[str]:
    """The argument is only a cache key: adding a back end adds an attribute to `torch`."""
    modules = (name for name, value in [*vars(torch).items()] if not callable(value))
    return sorted(name for name in modules if backend_of(name) and is_known(name))


def device_model(device: str) -> str | None:
    """The model of an accelerator, "" for the CPU, or None if the device cannot be used."""
    if device in ("cpu", "meta"):
        return ""
    backend = backend_of(device)
    owner = backend if hasattr(backend, "is_available") else getattr(torch.backends, device, None)
    if not (backend and getattr(owner, "is_available", lambda: False)()):
        return None
    return str(backend.get_device_name(0)) if hasattr(backend, "get_device_name") else device


def devices_at_hand(but: Container[str] = ()) -> list[str]:
    others = (device for device in accelerators() if device not in but)
    return ["cpu", *(device for device in others if device_model(device) is not None)]


def devices_to_plan() -> list[str]:
    """List the devices for which the built-in suite declares cases.

    CUDA and an out-of-tree back end are listed without checking that they are available, because a
    process that has called their drivers can no longer fork.
    """
    added = getattr(torch._C, "_get_privateuse1_backend_name", lambda: "")()
    always = ["cuda", *([added] if backend_of(added) else [])]
    return ["cpu", *always, *devices_at_hand(but=always)[1:]]


def started_back_ends() -> list[Any]:
    every = map(backend_of, accelerators())
    return [backend for backend in every if getattr(backend, "is_initialized", lambda: False)()]


def is_in_a_bad_fork() -> bool:
    """Say whether a back end is unusable here because its driver was called before the fork."""
    every = map(backend_of, accelerators())
    return any(getattr(backend, "_is_in_bad_fork", lambda: False)() for backend in every)
