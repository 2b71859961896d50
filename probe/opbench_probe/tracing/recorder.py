"""A dispatch mode that counts the operator calls which reach torch's kernels. It needs torch 2."""

from __future__ import annotations

import threading
from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opbench_probe.tracing.literals import Unwritable, device_of, encode
from opbench_probe.tracing.stand_ins import without_data

# Calls that are not recorded. Autograd calls `detach` only because a dispatch mode is active, and
# the others are bookkeeping.
NO_WORK = ("aten::detach", "aten::lift_fresh", "aten::sym_", "profiler::", "prim::")


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True  # Otherwise `torch.cond` would fail under this mode.

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # Keyed by operator and the repr of its arguments. Unlike `==`, a repr tells 1 from 1.0 and
        # True.
        self.calls: Counter[tuple[str, str]] = Counter()
        self.unwritable: Counter[tuple[str, str]] = Counter()  # By operator and reason.
        self._lock = threading.Lock()  # Backward has a thread for each GPU.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.name()
        if name.startswith(NO_WORK):
            return func(*args, **kwargs)
        try:  # Describe the arguments before the call, which may change their shapes.
            if not isinstance(func, torch._ops.OpOverload):
                raise Unwritable(
                    "a trace cannot store the functions passed to a higher-order operator"
                )
            positional, keywords = describe(func._schema, args, kwargs)
            counter, text = self.calls, repr((positional, keywords))
            counts = device_of(positional, keywords) != "meta"
        except Unwritable as error:
            counter, text, counts = self.unwritable, str(error), True
        result = func(*args, **kwargs)
        if counts:
            with self._lock:
                counter[name, text] += 1
        return result

    def restart(self) -> int:
        """Forget the calls recorded so far, and return how many there were."""
        forgotten = sum(self.calls.values()) + sum(self.unwritable.values())
        self.calls.clear()
        self.unwritable.clear()
        return forgotten


def describe(schema: Any, args: Any, kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    types = {argument.name: str(argument.type) for argument in schema.arguments}
    given = {**dict(zip(types, args)), **kwargs}
    encode([*given.values()])  # Raises Unwritable before a nested tensor's shape is read.
    cleaned = without_data(schema.name.removeprefix("aten::"), given, types)
    positional = {name: encode(cleaned[name]) for name in cleaned if name not in kwargs}
    return positional, {name: encode(cleaned[name]) for name in kwargs}
