"""Counts the minimum bytes that a call must move, and its FLOPs, from its dispatched operators.

The bytes are those of the inputs that the call reads and of the results that it writes.
Intermediate tensors are not counted, since a fused kernel would not need them.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opbench_probe.checking.poison import UNINITIALISED
from opbench_probe.inspection.flops import flops_of, is_costly, is_simple
from opbench_probe.runtime.results import result_tensors
from opbench_probe.runtime.tensors import tensors_in
from opbench_probe.runtime.workload import Call

_FILLER = 0x47  # Memory filled with this byte reads as finite and far from 0 in every dtype.
_MOVES_NOTHING = re.compile(r"_unsafe_view|unsafe_split.*|is_.*|sym_.*")
# These operators use only the shape of their `self` argument, not its values.
_SELF_UNREAD = re.compile(
    r".*_like|new_.*|(.*pool.*|.*_pad\dd|nll_loss.*)_backward"
    r"|(_foreach_)?(copy|fill|zero|bernoulli|cauchy|exponential|geometric|log_normal|normal"
    r"|random|uniform)_"
)
# These operators read only as many elements of their first argument as they return.
_GATHERS = re.compile(r"embedding|gather|(_unsafe_)?index|index_select|take|.*(?<!index)_copy")
# The bytes that these operators touch depend on the values of their indices.
_SCATTERS = re.compile(r"_?(index_.*|scatter.*|put|fill_diagonal)_|_embedding_bag.*|nll_.*_forward")


class Totals(NamedTuple):
    bytes_moved: int | None
    flops: int | None
    dtype: torch.dtype  # The dtype in which the FLOPs are done.
    uncounted: bool  # The call has a compute-bound operator whose FLOPs have no formula.


class Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._made: set[int] = set()  # The addresses of the storages that the call created.
        # By "read" or "write" and a storage's address: the bytes of each view that was touched.
        self._touched: dict[tuple[str, int], dict[object, int]] = {}
        self._bytes_known, self._only_simple, self._uncounted = True, True, False
        self._flops, self._costly_flops, self._dtype = 0, 0, torch.float32

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch would import its compiler, which takes seconds.

    def watching(self, call: Call) -> Call:
        def watched() -> object:
            with self:
                return call()

        return watched

    def totals(self, result: object) -> Totals:
        for tensor in _dense(result_tensors(result)):
            if _storage(tensor) in self._made:
                self._touch("write", tensor)
        moved = sum(size for views in self._touched.values() for size in views.values())
        flops = self._costly_flops or (self._flops if self._only_simple else 0)
        return Totals(
            moved
            if self._bytes_known and (self._made or self._touched or result is not None)
            else None,
            flops if flops and not self._uncounted else None,
            self._dtype,
            self._uncounted,
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        result = func(*args, **kwargs)
        if func.is_view or torch.Tag.inplace_view in func.tags or _MOVES_NOTHING.fullmatch(name):
            return result
        outputs = tensors_in(result)
        if UNINITIALISED.fullmatch(name):
            # Fill it, so that an output that is never written differs from the next call's.
            for tensor in _dense(outputs):
                cast(Any, tensor.untyped_storage()).fill_(_FILLER)
        else:
            given = dict(zip((a.name for a in func._schema.arguments), args), **kwargs)
            self._count_bytes(func, name, given, outputs)
            self._count_flops(func, name, args, kwargs, result)
        inputs = {_storage(tensor) for tensor in _dense(tensors_in((args, kwargs)))}
        self._made |= {_storage(tensor) for tensor in _dense(outputs)} - inputs
        return result

    def _count_bytes(
        self, func: Any, name: str, given: dict[str, Any], outputs: list[torch.Tensor]
    ) -> None:
        tensors = [*tensors_in(given), *outputs]
        packed = any(isinstance(value, torch.ScriptObject) for value in given.values())
        self._bytes_known &= not packed and len(_dense(tensors)) == len(tensors)
        for number, argument in enumerate(func._schema.arguments):
            unread = argument.is_out or (argument.name == "self" and _SELF_UNREAD.fullmatch(name))
            for tensor in _dense(tensors_in(given.get(argument.name))):
                if _storage(tensor) in self._made:
                    continue
                self._bytes_known &= number > 0 or not _SCATTERS.fullmatch(name)
                if not unread:
                    gathered = number == 0 and outputs and _GATHERS.fullmatch(name)
                    self._touch("read", tensor, outputs[0].numel() if gathered else math.inf)
                if argument.alias_info and argument.alias_info.is_write:
                    self._touch("write", tensor)

    def _count_flops(self, func: Any, name: str, args: Any, kwargs: Any, result: Any) -> None:
        flops = flops_of(func, args, kwargs, result) if self._bytes_known else None
        if flops and (is_costly(name) or not self._costly_flops):
            self._dtype = tensors_in((args, result))[0].dtype
        if is_costly(name):
            self._costly_flops += flops or 0
            self._uncounted |= flops is None
        else:
            self._flops += flops or 0
            self._only_simple &= is_simple(name)

    def _touch(self, access: str, tensor: torch.Tensor, most_elements: float = math.inf) -> None:
        views = self._touched.setdefault((access, _storage(tensor)), {})
        elements = math.prod(n for n, step in zip(tensor.shape, tensor.stride()) if step or not n)
        room = tensor.untyped_storage().nbytes() - sum(views.values())
        size = min(int(min(elements, most_elements)) * tensor.element_size(), room)
        views.setdefault((tensor.data_ptr(), elements), size)


def _dense(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """Keep the tensors that have one plain storage. A subclass that dispatches may have none."""
    plain = (t for t in tensors if type(t).__torch_dispatch__ is torch.Tensor.__torch_dispatch__)
    return [t for t in plain if t.layout == torch.strided and not t.is_nested]


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
