"""A case made ready to time."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

from opbench_probe.backward import backward_call
from opbench_probe.failures import Unsupported
from opbench_probe.instance import initialise, instantiate
from opbench_probe.registry import Config
from opbench_probe.restoring import Call, find_restore
from opbench_probe.tensors import tensors_in


@dataclass(frozen=True)
class Workload:
    call: Call
    restore: Call | None  # To be run, untimed, before each call.
    device: str  # As torch names it, such as "cuda:1".
    inputs: str  # Their dtypes and shapes, such as "2*float32[8,16]".


def build(config: Config, grad_input: int = 0) -> Workload:
    """Run the benchmark's `init`, and make the first call, with whatever that sets up lazily."""
    # `bwdN` leaves out what needs a gradient even when every auto_set says no, such as weights.
    fixed = [t.requires_grad for t in tensors_in(_ready(config, -1))] if grad_input else []
    benchmark = _ready(config, grad_input)
    takes_inputs = bool(inspect.signature(benchmark.forward).parameters)
    arguments = getattr(benchmark, "inputs", {}) if takes_inputs else {}
    if not isinstance(arguments, Mapping):
        raise TypeError("self.inputs must be a dict of forward's arguments, by name")
    forward = functools.partial(benchmark.forward, *arguments.values())

    tensors = tensors_in(benchmark)
    shapes = Counter(
        f"{t.dtype}{'[nested]' if getattr(t, 'is_nested', False) else list(t.shape)}"
        for t in tensors
    )
    inputs = ";".join(shape if n == 1 else f"{n}*{shape}" for shape, n in shapes.items())
    inputs = inputs.replace("torch.", "").replace(" ", "")
    # A benchmark with no `device` in its config may still put its tensors on a GPU.
    devices = [*(str(t.device) for t in tensors), str(config.values.get("device") or "cpu")]
    device = next((device for device in devices if device not in ("cpu", "meta")), "cpu")

    if config.direction == "backward":
        backward = backward_call(benchmark, forward, list(compress(tensors, fixed)))
        if backward is None and grad_input:
            raise Unsupported("the operator has no gradient for that input")
        if backward is None:
            raise RuntimeError(
                "forward's result depends on no input that needs a gradient, so it has no "
                "backward: make one with requires_grad=self.auto_set()"
            )
        backward()
        return Workload(backward, None, device, inputs)
    return Workload(forward, find_restore(benchmark, forward), device, inputs)


def _ready(config: Config, grad_input: int) -> Any:
    benchmark = instantiate(config, grad_input)
    initialise(benchmark, config, config.values)
    return benchmark
