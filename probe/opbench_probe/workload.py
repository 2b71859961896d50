"""A case made ready to time."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from dataclasses import dataclass

from opbench_probe.backward import backward_call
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
    benchmark = instantiate(config, grad_input)
    initialise(benchmark, config, config.values)
    takes_inputs = bool(inspect.signature(benchmark.forward).parameters)
    arguments = getattr(benchmark, "inputs", {}).values() if takes_inputs else ()
    forward = functools.partial(benchmark.forward, *arguments)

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
        backward = backward_call(benchmark, forward, one_input=grad_input > 0)
        backward()
        return Workload(backward, None, device, inputs)
    return Workload(forward, find_restore(benchmark, forward), device, inputs)
