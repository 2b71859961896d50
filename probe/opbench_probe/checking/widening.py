"""Runs a call in float64, by widening the arguments and the casts of every torch function."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from opbench_probe.runtime.tensors import tensors_in

_WIDER = {
    **dict.fromkeys([torch.float16, torch.bfloat16, torch.float32], torch.float64),
    **dict.fromkeys([torch.complex32, torch.complex64], torch.complex128),
}
_CASTS = {"half": "double", "bfloat16": "double", "float": "double", "cfloat": "cdouble"}


class Widening(TorchFunctionMode):
    def __init__(self, only_copies: bool = False) -> None:
        """With `only_copies`, copy each tensor but keep its dtype.

        That shows whether running on copies changes the result, apart from any effect of precision.
        """
        super().__init__()
        self._only_copies = only_copies
        self._wider = {dtype: dtype for dtype in _WIDER} if only_copies else _WIDER
        # By `id()`: each tensor and its one widened copy. In-place writes go to the copy.
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def copy_of(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._copies.get(id(tensor), (tensor, tensor))[1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "data_ptr":
            # A custom kernel would read the float64 memory as if it had the original dtype.
            raise TypeError("the call passes its tensors to a custom kernel, by data_ptr()")
        # These must be given the original leaves, not widened copies.
        if name == "backward" or func is torch.autograd.grad:
            return func(*args, **(kwargs or {}))
        if getattr(func, "__self__", None) is torch.Tensor.grad:  # A copy has no gradient.
            return func(*args)
        if name in _CASTS and not self._only_copies and tensors_in(args[:1]):
            func = getattr(torch.Tensor, _CASTS[name])
        return func(*self._widened(args), **self._widened(kwargs or {}))

    def _widened(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._widened, value))
        if type(value) is dict:
            return {key: self._widened(item) for key, item in value.items()}
        if isinstance(value, torch.dtype):
            return self._wider.get(value, value)
        if not (isinstance(value, torch.Tensor) and value.dtype in _WIDER):
            return value
        if id(value) not in self._copies:
            with torch.inference_mode(value.is_inference()), torch.enable_grad():
                self._copies[id(value)] = value, value.to(self._wider[value.dtype], copy=True)
        return self.copy_of(value)
