"""Compiles a benchmark's forward, and refuses whatever would quietly run eagerly instead."""

from __future__ import annotations

import functools
import re
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from opbench_probe.runtime.failures import Unsupported
from opbench_probe.runtime.tensors import tensors_in
from opbench_probe.runtime.workload import Call

# TorchScript profiles its first call and optimises on its second.
_SETTLING_CALLS = 3
# A trace goes from tensors to tensors. These say that an operator has none, or packed weights.
_UNTRACEABLE = re.compile(
    "variable number of arguments|can be output from traced|didn't return any|Tried to trace <"
)


_in_use: list[str] = []  # The variants that have been compiled for this case.


def begin_case() -> None:
    """Let the next compilation discard all the earlier ones."""
    _in_use.clear()


class NotCompiled(Exception):
    """Part of the case would run eagerly, or be compiled while it is timed."""


class NoCompiler(Exception):
    """Not even `x + 1` can be compiled for the device."""


class Compiled:
    """A forward in the mode `jit` or `compile`. Both do most of their work on the first calls."""

    def __init__(self, benchmark: Any, arguments: Sequence[object], mode: str, device: str) -> None:
        self._benchmark, self._mode, self._graphs, self._sealed = benchmark, mode, 0, False
        if mode == "compile":
            _start_compiler(device)
        started = time.perf_counter()
        self.forward: Call = (self._compile if mode == "compile" else self._script)(arguments)
        self.seconds = time.perf_counter() - started

    def settle(self, call: Call, restore: Call | None = None) -> object:
        """Make the first calls, and count what they take beyond one steady call."""
        tensors, times_s = tensors_in(self._benchmark), []
        nodes = [tensor.grad_fn for tensor in tensors]
        for _ in range(_SETTLING_CALLS):
            if restore:
                restore()
            started = time.perf_counter()
            result = call()
            times_s.append(time.perf_counter() - started)
            # An operator in place would lengthen, with each call, the graph that backward walks.
            if not restore and any(t.grad_fn is not node for t, node in zip(tensors, nodes)):
                break
        self.seconds += sum(times_s) - (len(times_s) - 1) * min(times_s)
        return result

    def seal(self) -> None:
        if self._mode == "compile" and not self._graphs:
            raise NotCompiled("torch.compile made no graph: it is off, or forward has no operator")
        self._sealed = True

    def _compile(self, arguments: Sequence[object]) -> Call:
        if not _in_use:  # Past a few shapes of one function, Dynamo runs the rest eagerly.
            torch._dynamo.reset()
        _in_use.append(getattr(self._benchmark, "_variant", ""))
        limits = torch._dynamo.config  # To Dynamo, each variant is a recompilation of `forward`.
        limits.cache_size_limit = max(limits.cache_size_limit, len(_in_use))

        def backend(graph: Any, inputs: Any) -> Any:
            if self._sealed:
                raise NotCompiled("forward is compiled again on later calls")
            compiled = torch._dynamo.lookup_backend("inductor")(graph, inputs)
            self._graphs += 1
            return compiled

        forward = self._benchmark.forward
        copied = [getattr(argument, "grad_fn", None) is not None for argument in arguments]
        if arguments and self._benchmark.module_name().endswith("_"):
            copied[0] = torch.is_tensor(arguments[0])

        def on_copies(*given: Any) -> object:
            """A compiled forward that overwrites an input spoils what it saved for backward."""
            return forward(*(a.clone() if copy else a for a, copy in zip(given, copied)))

        function = on_copies if self._benchmark._is_backward and any(copied) else forward
        whole = torch.compile(function, backend=backend, fullgraph=True)
        return functools.partial(whole, *arguments)

    def _script(self, arguments: Sequence[object]) -> Call:
        tensors = tensors_in(arguments)
        # Or a class's cases would share one graph, made for the first one's shapes, or its failure.
        torch.jit._recursive.concrete_type_store = torch.jit._recursive.ConcreteTypeStore()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That TorchScript is deprecated, for each case.
            try:
                if self._benchmark._closes_over_inputs:
                    forward, arguments = self._benchmark.forward, tensors_in(self._benchmark)
                    function = torch.jit.trace(
                        lambda *_: forward(), (*arguments,), check_trace=False
                    )
                elif self._benchmark._traced and tensors:
                    function = _trace(self._benchmark.forward, arguments, tensors)
                    arguments = tensors
                else:
                    function = torch.jit.script(self._benchmark).forward
            except Exception as error:
                if self._benchmark._traced and _UNTRACEABLE.search(str(error)):
                    raise Unsupported("TorchScript cannot trace this operator") from error
                raise
        if not isinstance(function, (torch._C.ScriptMethod, torch.jit.ScriptFunction)):
            raise NotCompiled("TorchScript left forward as Python: it is off, or told to ignore it")
        if cast(Any, function).inlined_graph.findAllNodes("prim::PythonOp"):
            raise NotCompiled("TorchScript would call back into Python for a part of forward")
        return functools.partial(function, *arguments)


def _trace(
    forward: Callable[..., object], arguments: Sequence[object], tensors: list[torch.Tensor]
) -> Any:
    def of_tensors(*given: torch.Tensor) -> object:
        traced = dict(zip(map(id, tensors), given))

        def swap(value: object) -> object:
            return [*map(swap, value)] if isinstance(value, list) else traced.get(id(value), value)

        return forward(*map(swap, arguments))

    copies = tuple(tensor.detach().clone() for tensor in tensors)
    return torch.jit.trace(of_tensors, copies, check_trace=False)


@functools.cache
def _start_compiler(device: str) -> None:
    """Its imports and its tests of the machine take many seconds, which are no case's."""
    if not hasattr(torch, "compile"):
        raise Unsupported(f"torch {torch.__version__} has no torch.compile")
    try:
        torch.compile(lambda x: x + 1, fullgraph=True)(torch.zeros(1, device=device))
    except Exception as error:
        raise NoCompiler(f"torch.compile does not work on {device} here: {error}") from error
    # Or backward would reuse the memory of its saved tensors, and could run only once.
    if hasattr(settings := torch._functorch.config, "donated_buffer"):
        settings.donated_buffer = False
