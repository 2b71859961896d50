"""Compiles a benchmark's forward, and raises an error if any of it would silently run eagerly."""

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
# `torch.jit.trace` needs tensors as inputs and outputs. These are its errors for an operator that
# lacks them, or that has packed weights.
_UNTRACEABLE = re.compile(
    "variable number of arguments|can be output from traced|didn't return any|Tried to trace <"
)


_in_use: list[str] = []  # The variants that have been compiled for this case.


def begin_case() -> None:
    """Start a new case, so that the next `torch.compile` first clears Dynamo's caches."""
    _in_use.clear()


class NotCompiled(Exception):
    """Part of the case would run eagerly, or be compiled while it is timed."""


class NoCompiler(Exception):
    """`torch.compile` does not work on this device at all: it fails even for `x + 1`."""


class Compiled:
    """A benchmark's forward, compiled by TorchScript (mode `jit`) or `torch.compile`.

    Both compile mostly during the first calls, so call `settle` and then `seal` before timing.
    """

    def __init__(self, benchmark: Any, arguments: Sequence[object], mode: str, device: str) -> None:
        self._benchmark, self._mode, self._graphs, self._sealed = benchmark, mode, 0, False
        if mode == "compile":
            _start_compiler(device)
        started = time.perf_counter()
        self.forward: Call = (self._compile if mode == "compile" else self._script)(arguments)
        self.seconds = time.perf_counter() - started

    def settle(self, call: Call, restore: Call | None = None) -> object:
        """Make the first calls, add their compile time to `seconds`, and return the last result.

        That time is estimated as the calls' total, with the fastest one subtracted from all but
        one.
        """
        tensors, times_s = tensors_in(self._benchmark), []
        nodes = [tensor.grad_fn for tensor in tensors]
        for _ in range(_SETTLING_CALLS):
            if restore:
                restore()
            started = time.perf_counter()
            result = call()
            times_s.append(time.perf_counter() - started)
            # Stop if the operator works in place: each call would lengthen the autograd graph.
            if not restore and any(t.grad_fn is not node for t, node in zip(tensors, nodes)):
                break
        self.seconds += sum(times_s) - (len(times_s) - 1) * min(times_s)
        return result

    def seal(self) -> None:
        """Require that `torch.compile` has made a graph, and make any recompilation an error."""
        if self._mode == "compile" and not self._graphs:
            raise NotCompiled(
                "torch.compile made no graph: either it is disabled, or forward calls no operator"
            )
        self._sealed = True

    def _compile(self, arguments: Sequence[object]) -> Call:
        if not _in_use:
            # After a few recompilations of one function, Dynamo would fall back to eager.
            torch._dynamo.reset()
        _in_use.append(getattr(self._benchmark, "_variant", ""))
        limits = torch._dynamo.config  # Dynamo counts each variant as a recompilation of `forward`.
        limits.cache_size_limit = max(limits.cache_size_limit, len(_in_use))

        def backend(graph: Any, inputs: Any) -> Any:
            if self._sealed:
                raise NotCompiled(
                    "forward is compiled again on later calls, which would be timed too"
                )
            compiled = torch._dynamo.lookup_backend("inductor")(graph, inputs)
            self._graphs += 1
            return compiled

        forward = self._benchmark.forward
        copied = [getattr(argument, "grad_fn", None) is not None for argument in arguments]
        if arguments and self._benchmark.module_name().endswith("_"):
            copied[0] = torch.is_tensor(arguments[0])

        def on_copies(*given: Any) -> object:
            """Call forward on clones of the inputs that it may overwrite.

            Overwriting an input would corrupt the tensors that the compiled graph saves for
            backward.
            """
            return forward(*(a.clone() if copy else a for a, copy in zip(given, copied)))

        function = on_copies if self._benchmark._is_backward and any(copied) else forward
        whole = torch.compile(function, backend=backend, fullgraph=True)
        return functools.partial(whole, *arguments)

    def _script(self, arguments: Sequence[object]) -> Call:
        tensors = tensors_in(arguments)
        # Clear TorchScript's cache of types. Otherwise all the cases of a class would share the
        # graph that was specialised for the first one's shapes, or share its failure.
        torch.jit._recursive.concrete_type_store = torch.jit._recursive.ConcreteTypeStore()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Each case would warn that TorchScript is deprecated.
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
            raise NotCompiled(
                "TorchScript left forward as Python: either the JIT is disabled, "
                "or forward is marked with torch.jit.ignore"
            )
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
    """Compile a trivial function once, so that no case is charged for the compiler's start-up.

    Importing the compiler and its probing of the machine take many seconds.
    """
    if not hasattr(torch, "compile"):
        raise Unsupported(f"torch {torch.__version__} has no torch.compile")
    try:
        torch.compile(lambda x: x + 1, fullgraph=True)(torch.zeros(1, device=device))
    except Exception as error:
        raise NoCompiler(f"torch.compile does not work on {device} here: {error}") from error
    # With donated buffers, backward overwrites its saved tensors and so can run only once.
    if hasattr(settings := torch._functorch.config, "donated_buffer"):
        settings.donated_buffer = False
