"""Builds a case's `Workload`: the call to time, and the function that restores its inputs."""

from __future__ import annotations

import functools
import inspect
import re
import time
from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any

import torch

from opbench_probe.explaining.resizing import resize_inputs
from opbench_probe.registering.instance import ready
from opbench_probe.registering.registry import Config
from opbench_probe.resetting.restoring import Restoring, find_restore, in_turn
from opbench_probe.runtime.failures import Unsupported
from opbench_probe.runtime.results import result_tensors
from opbench_probe.runtime.seeding import generator_states
from opbench_probe.runtime.tensors import bytes_of, describe_inputs, tensors_in
from opbench_probe.runtime.workload import Call, Workload
from opbench_probe.timing.waiting import own_wait_ns
from opbench_probe.workloads import caffe2_cases
from opbench_probe.workloads.backward import find_backward
from opbench_probe.workloads.compiling import Compiled, begin_case

# Autograd's error when a built-in operator has no derivative; such a case is skipped. The pattern
# does not match custom operators, where a missing derivative is a failure.
_NO_DERIVATIVE = re.compile(r"derivative for (aten::\S+|'[^':]+(: \w+)?') is not implemented")


def build(
    config: Config,
    grad_input: int = 0,
    mode: str = "eager",
    resize: str = "",
    stateless: bool = False,
    clocked: bool = False,
    shared: Any = None,
    before_any_call: Callable[[Any], None] = lambda _: None,
) -> Workload:
    """Run the benchmark's `init` and make its first call, so that any lazy set-up is done.

    `stateless` says that the calls are known to change nothing, so no copies are taken to find out.
    `clocked` makes a backward on the CPU measure its own time (see `Backward.clocked`). `shared` is
    a benchmark object to use whose `init` has already run. `before_any_call` is called with the
    benchmark object before its first call.
    """
    if config.framework == "caffe2":
        return caffe2_cases.build(config)
    if shared is None:
        begin_case()
    try:
        # A `bwdN` case computes the gradient of one input only. To leave out the tensors that
        # always need a gradient, such as weights, find them with every `auto_set()` returning
        # False.
        fixed = [t.requires_grad for t in tensors_in(ready(config, -1))] if grad_input else []
        benchmark = ready(config, grad_input) if shared is None else shared
        if resize:
            resize_inputs(benchmark, resize)
        before_any_call(benchmark)
        return _first_called(benchmark, config, grad_input, fixed, mode, stateless, clocked)
    except Exception as error:
        if config.direction == "backward" and (missing := _NO_DERIVATIVE.search(str(error))):
            raise Unsupported(f"in torch {torch.__version__}, the {missing[0]}") from error
        is_unsupported = getattr(config.benchmark, "_is_unsupported", None)
        if is_unsupported and is_unsupported(config.values, error):
            raise Unsupported(str(error).partition("\n")[0]) from error
        raise


def from_script(text: str) -> Workload:
    """Execute a reproducer's source code, and return a workload for the `call` that it defines."""
    names: dict[str, Any] = {"__name__": "reproducer"}
    exec(text, names)
    device = next((str(t.device) for t in tensors_in(names) if t.device.type != "cpu"), "cpu")
    return Workload(names["call"], names.get("restore"), device, "")


def forward_of(benchmark: Any) -> functools.partial[object]:
    """Return the benchmark's uncompiled `forward`, with the benchmark's inputs bound to it."""
    takes_inputs = bool(inspect.signature(benchmark.forward).parameters)
    arguments = getattr(benchmark, "inputs", {}) if takes_inputs else {}
    if not isinstance(arguments, Mapping):
        raise TypeError("self.inputs must be a dict of forward's arguments, by name")
    return functools.partial(benchmark.forward, *arguments.values())


def _first_called(
    benchmark: Any,
    config: Config,
    grad_input: int,
    fixed: list[bool],
    mode: str,
    stateless: bool,
    clocked: bool,
) -> Workload:
    bound = forward_of(benchmark)
    call: Call = bound

    tensors = tensors_in(benchmark)
    inputs, input_elements = describe_inputs(tensors), [tensor.numel() for tensor in tensors]
    # A benchmark with no `device` in its config may still put its tensors on a GPU.
    devices = [*(str(t.device) for t in tensors), str(config.values.get("device") or "cpu")]
    device = next((device for device in devices if device not in ("cpu", "meta")), "cpu")

    gradients = 0  # In bytes.
    states, first, restoring = generator_states(device), _FirstCall(), Restoring()
    before = getattr(benchmark, "_before", None)
    if config.direction == "forward" and stateless:
        first.make(call)
    elif config.direction == "forward":
        restoring = find_restore(benchmark, in_turn(before, functools.partial(first.make, call)))
        if before:
            restoring = restoring._replace(restore=in_turn(restoring.restore, before))
    compiled = None if mode == "eager" else Compiled(benchmark, [*bound.args], mode, device)
    eager, call, seeds, own_clock = call, compiled.forward if compiled else call, [], None
    forwards = call, eager
    if config.direction == "backward":
        forward = functools.partial(compiled.settle, call) if compiled else call
        found = find_backward(benchmark, forward, [*compress(tensors, fixed)])
        if found is None:
            raise _without_backward(benchmark, grad_input)
        call, seeds = found.call(), found.seeds
        own_clock = found.clocked() if clocked and device == "cpu" else None
        tensors, gradients = [*tensors, *found.outputs, *seeds], bytes_of(found.inputs)
    if compiled:
        compiled.settle(call, restoring.restore)
        compiled.seal()
    elif config.direction == "backward":
        first.make(own_clock or call)
    return Workload(
        call,
        restoring.restore,
        device,
        inputs,
        benchmark,
        compiled.seconds if compiled else None,
        seeds=seeds,
        forwards=forwards,
        random=generator_states(device) != states,
        clocked=own_clock,
        rewind=restoring.rewind,
        first_call_ns=first.time_ns,
        footprint_bytes=bytes_of(tensors) + (gradients or first.result_bytes),
        result_bytes=gradients or first.result_bytes,
        input_elements=input_elements,
    )


class _FirstCall:
    """Makes calls, and records the duration and the result's size of the first one."""

    def __init__(self) -> None:
        self.time_ns: int | None = None
        self.result_bytes = 0

    def make(self, call: Call) -> None:
        started_ns, waited_ns = time.perf_counter_ns(), own_wait_ns()
        result = call()
        if self.time_ns is None:
            # Several probes may build at once on one core, so subtract the time spent waiting.
            waited_ns = max(0, own_wait_ns() - waited_ns)
            self.time_ns = max(1, time.perf_counter_ns() - started_ns - waited_ns)
            self.result_bytes = bytes_of(result_tensors(result))


def _without_backward(benchmark: Any, grad_input: int) -> Exception:
    if grad_input:
        return Unsupported("the operator has no gradient for that input")
    if benchmark._closes_over_inputs:
        return Unsupported(
            "the result does not require a gradient, so there is no backward to time"
        )
    return RuntimeError(
        "forward's result depends on no input that needs a gradient, so it has no "
        "backward: make one with requires_grad=self.auto_set()"
    )
