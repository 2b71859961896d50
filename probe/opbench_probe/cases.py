"""Makes a case ready to time."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from itertools import compress
from typing import Any

from opbench_probe import caffe2_cases
from opbench_probe.backward import backward_call
from opbench_probe.compiling import Compiled
from opbench_probe.explaining.resizing import resize_inputs
from opbench_probe.failures import Unsupported
from opbench_probe.instance import ready
from opbench_probe.registry import Config
from opbench_probe.restoring import Call, find_restore
from opbench_probe.seeding import generator_states
from opbench_probe.tensors import describe_inputs, tensors_in
from opbench_probe.workload import Workload


def build(config: Config, grad_input: int = 0, mode: str = "eager", resize: str = "") -> Workload:
    """Run the benchmark's `init`, and make the first call, with whatever that sets up lazily."""
    if config.framework == "caffe2":
        return caffe2_cases.build(config)
    try:
        return _build(config, grad_input, mode, resize)
    except Exception as error:
        excuses = getattr(config.benchmark, "_is_unsupported", None)
        if excuses and excuses(config.values, error):
            raise Unsupported(str(error).partition("\n")[0]) from error
        raise


def from_script(text: str) -> Workload:
    """A reproducer's own call."""
    names: dict[str, Any] = {"__name__": "reproducer"}
    exec(text, names)
    device = next((str(t.device) for t in tensors_in(names) if t.device.type != "cpu"), "cpu")
    return Workload(names["call"], names.get("restore"), device, "")


def _build(config: Config, grad_input: int, mode: str, resize: str) -> Workload:
    # `bwdN` leaves out what needs a gradient even when every auto_set says no, such as weights.
    fixed = [t.requires_grad for t in tensors_in(ready(config, -1))] if grad_input else []
    benchmark = ready(config, grad_input)
    if resize:
        resize_inputs(benchmark, resize)
    takes_inputs = bool(inspect.signature(benchmark.forward).parameters)
    arguments = getattr(benchmark, "inputs", {}) if takes_inputs else {}
    if not isinstance(arguments, Mapping):
        raise TypeError("self.inputs must be a dict of forward's arguments, by name")
    call: Call = functools.partial(benchmark.forward, *arguments.values())

    tensors = tensors_in(benchmark)
    inputs = describe_inputs(tensors)
    # A benchmark with no `device` in its config may still put its tensors on a GPU.
    devices = [*(str(t.device) for t in tensors), str(config.values.get("device") or "cpu")]
    device = next((device for device in devices if device not in ("cpu", "meta")), "cpu")

    states, seeds = generator_states(device), []
    restore = find_restore(benchmark, call) if config.direction == "forward" else None
    compiled = None if mode == "eager" else Compiled(benchmark, [*arguments.values()], mode, device)
    call = compiled.forward if compiled else call
    if config.direction == "backward":
        forward = functools.partial(compiled.settle, call) if compiled else call
        call = _or_fail(backward_call(benchmark, forward, [*compress(tensors, fixed)]), grad_input)
        seeds = call.keywords["grad_outputs"]
    if compiled:
        compiled.settle(call, restore)
        compiled.seal()
    elif config.direction == "backward":
        call()
    compile_s, random = compiled.seconds if compiled else None, generator_states(device) != states
    return Workload(call, restore, device, inputs, benchmark, compile_s, seeds=seeds, random=random)


def _or_fail(
    backward: functools.partial[object] | None, grad_input: int
) -> functools.partial[object]:
    if backward is None and grad_input:
        raise Unsupported("the operator has no gradient for that input")
    if backward is None:
        raise RuntimeError(
            "forward's result depends on no input that needs a gradient, so it has no "
            "backward: make one with requires_grad=self.auto_set()"
        )
    return backward
