"""Fills fresh memory, so that what a kernel leaves unwritten cannot pass for a result.

The timed call is filled through its allocator. Under one of torch's modes, compiled code and some
operators would take another way than the one that was timed.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
from collections.abc import Iterator
from typing import Any, cast

import torch

from opbench_probe.runtime.devices import backend_of

# As every byte of a number. The first is huge in every dtype, and the second is NaN or -1.
FILLER, MARKER = 0x7E, 0xFF
UNINITIALISED = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
_M_PERTURB, _PERTURB_IS_ON = -6, 0x100
_SMALL_BYTES = 1 << 20  # A caching allocator serves larger requests from another pool.


@contextlib.contextmanager
def fresh_memory(filler: int, device: str) -> Iterator[None]:
    _fill_cached_blocks(filler, device)
    _mallopt()(_M_PERTURB, _PERTURB_IS_ON | filler ^ 0xFF)
    try:
        yield
    finally:
        _mallopt()(_M_PERTURB, 0)


def marking_what_is_empty() -> contextlib.AbstractContextManager[object]:
    """Fill the results of `torch.empty` and its like with the marker, on any allocator."""
    try:
        from torch.utils._python_dispatch import TorchDispatchMode
    except ImportError:  # Torch 1 has no dispatch modes.
        return contextlib.nullcontext()

    class Marking(TorchDispatchMode):
        _should_skip_dynamo = classmethod(lambda _: False)

        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            if UNINITIALISED.fullmatch(func.overloadpacket.__name__):
                with contextlib.suppress(RuntimeError):  # Not every tensor has a storage.
                    if type(result) is torch.Tensor:
                        cast(Any, result.untyped_storage()).fill_(MARKER)
            return result

    return Marking()  # type: ignore[no-untyped-call]


def _fill_cached_blocks(filler: int, device: str) -> None:
    """Take each free block of a caching allocator, fill it, and give it back.

    The call has been made before, so those blocks are the ones that it will get.
    """
    if not hasattr(backend := backend_of(device), "memory_snapshot"):
        return
    index, stream = torch.device(device).index or 0, _current_stream(backend)
    sizes = []
    for segment in backend.memory_snapshot():
        is_private = any(segment.get("segment_pool_id", ()))  # It belongs to a graph.
        if (segment["device"], segment.get("stream", stream)) == (index, stream) and not is_private:
            for size in (b["size"] for b in segment["blocks"] if b["state"] == "inactive"):
                most = _SMALL_BYTES if segment["segment_type"] == "small" else size
                sizes += [min(most, size - start) for start in range(0, size, most)]
    held = []
    with contextlib.suppress(RuntimeError):  # A remnant may be too small to be asked for.
        for size in sorted(sizes, reverse=True):
            held.append(torch.full([size], filler, dtype=torch.uint8, device=device))


def _current_stream(backend: Any) -> object:
    stream = getattr(backend, "current_stream", lambda: None)()
    return getattr(stream, "cuda_stream", None) or getattr(stream, "sycl_queue", 0)


@functools.cache
def _mallopt() -> Any:
    """Only glibc has it."""
    return getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
