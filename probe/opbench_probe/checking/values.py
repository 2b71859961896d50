"""Holds a tensor's values as one flat copy, which is processed in pieces to limit memory use."""

from __future__ import annotations

import ctypes
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from opbench_probe.messages.checking import Label
from opbench_probe.runtime.results import Leaf, leaves_of
from opbench_probe.runtime.tensors import describe_inputs

# In elements. A piece on the host fits in the CPU's cache.
_PIECE_ON_THE_HOST, _PIECE_ON_A_GPU = 1 << 16, 1 << 22


class Values(NamedTuple):
    label: Label
    flat: torch.Tensor

    @classmethod
    def of(cls, tensor: torch.Tensor, role: Any, input: int | None = None, **more: Any) -> Values:
        numbers = numbers_of(tensor)
        # Comparing needs float64, which few devices other than CUDA and the CPU support.
        device = numbers.device if numbers.device.type == "cuda" else "cpu"
        # Copying booleans would turn the filler bytes of unwritten memory into True.
        raw = numbers.view(torch.uint8) if numbers.dtype == torch.bool else numbers
        flat = raw.to(device, copy=True, memory_format=torch.contiguous_format).view(-1)
        dtype = name_of(flat.dtype)
        given = {"path": "", "precision": dtype, "floor": _floor(tensor, flat.dtype), **more}
        form, shape = describe_inputs([tensor]), [*numbers.shape]
        return cls(Label(role, input=input, form=form, shape=shape, dtype=dtype, **given), flat)

    @property
    def key(self) -> tuple[object, ...]:
        """A key that identifies this output, gradient or write across the calls of one side."""
        return self.label.role, self.label.path, self.label.input

    def sample(self, most: int) -> Values:
        """Return a copy with about `most` values. An odd stride avoids sampling only one column."""
        return self._replace(flat=self.flat[:: len(self.flat) // most | 1].clone())


def outputs_of(result: object) -> Iterator[Values]:
    for leaf in leaves_of(result):
        if (tensor := tensor_of(leaf)) is not None:
            how: dict[str, Any] = {
                "is_ordered": leaf.is_ordered,
                "is_private": bool(leaf.objects_deep),
            }
            more = dict(how)
            if isinstance(leaf.value, (float, complex)):
                # A Python float has 64 bits, but usually comes from a float32 tensor's `item()`.
                more["precision"] = "float32"
            needs = tensor.requires_grad
            yield Values.of(tensor, "output", path=leaf.path, needs_gradient=needs, **more)
            for name, indices in _indices(tensor.detach()).items():
                yield Values.of(indices, "output", path=f"{leaf.path}.{name}", **how)


def tensor_of(leaf: Leaf) -> torch.Tensor | None:
    value = leaf.value
    if isinstance(value, torch.Tensor):
        return value
    wide: dict[type, torch.dtype] = {float: torch.float64, complex: torch.complex128}
    with suppress(TypeError, ValueError, RuntimeError):  # Such as an array of strings.
        # Copy an array, since torch cannot convert one that has negative strides.
        copy = value.copy() if hasattr(value, "copy") else value
        return torch.as_tensor(copy, dtype=wide.get(type(value)), device="cpu")
    return None


def numbers_of(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor's values as a dense, real, unquantized tensor; a view where possible."""
    numbers = tensor.detach()
    if numbers.is_meta:
        return torch.empty(0, device="cpu")
    if hasattr(numbers, "_is_zerotensor") and numbers._is_zerotensor():
        # Autograd's ZeroTensor has no storage to read.
        numbers = torch.zeros(numbers.shape, dtype=numbers.dtype, device=numbers.device)
    elif numbers.is_quantized:
        numbers = numbers.dequantize()
    elif numbers.layout == torch.sparse_coo:
        numbers = numbers.coalesce().values()
    elif getattr(numbers, "is_nested", False) or "sparse" in str(numbers.layout):
        numbers = numbers.values()
    elif numbers.layout != torch.strided:
        numbers = numbers.to_dense()
    if numbers.is_complex():
        numbers = torch.view_as_real(numbers.resolve_conj())
    if not _has_arithmetic(numbers.dtype):
        numbers = numbers.contiguous().view(-1).view(torch.uint8)
    return numbers.resolve_neg()


def pieces_of(*flats: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Split flat tensors of equal length into pieces, and yield matching views together."""
    step = _PIECE_ON_A_GPU if flats[0].is_cuda else _PIECE_ON_THE_HOST
    for start in range(0, len(flats[0]), step):
        yield tuple(flat[start : start + step] for flat in flats)


def raw(flat: torch.Tensor) -> memoryview:
    """Return a view of a flat CPU tensor's bytes. The caller must keep the tensor alive."""
    size = len(flat) * flat.element_size()
    if size and not flat.data_ptr():
        raise TypeError(f"the values of a {type(flat).__name__} cannot be read: it has no storage")
    return memoryview((ctypes.c_char * size).from_address(flat.data_ptr())).cast("B")


def crc_of(flat: torch.Tensor) -> int:
    crc = 0
    for [piece] in pieces_of(flat):
        on_the_host = piece.cpu()
        crc = zlib.crc32(raw(on_the_host), crc)
    return crc


def scaled(values: torch.Tensor, factor: float) -> torch.Tensor:
    """Return `values * factor`. Float8 goes through float32, since it has no multiplication."""
    return (
        (values.float() * factor).to(values.dtype)
        if values.element_size() == 1
        else values * factor
    )


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _has_arithmetic(dtype: torch.dtype) -> bool:
    """Say whether the dtype converts to float64. Packed and raw dtypes do not."""
    with suppress(RuntimeError):
        return torch.empty(1, dtype=dtype, device="cpu").double() is not None
    return False


def _indices(tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    if tensor.layout == torch.sparse_coo:
        return {"indices": tensor.coalesce().indices()}
    by_ending = {"r": ("crow_indices", "col_indices"), "c": ("ccol_indices", "row_indices")}
    names = by_ending[str(tensor.layout)[-1]] if "sparse" in str(tensor.layout) else ()
    return {name: getattr(tensor, name)() for name in names}


def _floor(tensor: torch.Tensor, dtype: torch.dtype) -> float:
    """Return the absolute error that is always allowed in the tensor's values.

    That is one quantization step, or for floats the size of a value that may underflow to zero.
    """
    if tensor.is_quantized:
        is_by_channel = "channel" in str(tensor.qscheme())
        return 1.001 * float(
            tensor.q_per_channel_scales().max() if is_by_channel else tensor.q_scale()
        )
    if not dtype.is_floating_point:
        return 0.0
    info = torch.finfo(dtype)
    # Kernels may flush denormals to zero in dtypes with float32's exponent range. In a narrower
    # dtype such as float16, denormals are large enough to matter.
    return float(info.tiny * info.eps if info.tiny > 1e-30 else info.tiny)
