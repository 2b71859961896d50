"""Fills newly allocated memory, so that an unwritten output cannot look like a correct result.

For the call that was timed, this is done in the allocator. A dispatch mode would make compiled code
and some operators take a different path from the one that was timed.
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

# Bytes to fill memory with. FILLER reads as a huge number in every dtype, MARKER as NaN or -1.
FILLER, MARKER = 0x7E, 0xFF
UNINITIALISED = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
_M_PERTURB, _PERTURB_IS_ON = -6, 0x100
_SMALL_BYTES = 1 << 20  # A caching allocator serves larger requests from another pool.


@contextlib.contextmanager
def fresh_memory(filler: int, device: str) -> Iterator[None]:
    _fill_cached_blocks(filler, device)
    # glibc fills new allocations with the complement of this value's low byte.
    _mallopt()(_M_PERTURB, _PERTURB_IS_ON | (filler ^ 0xFF))
    try:
        yield
    finally:
        _mallopt()(_M_PERTURB, 0)


def marking_what_is_empty() -> contextlib.AbstractContextManager[object]:
    """Within the block, fill what `torch.empty` and similar functions return with `MARKER`."""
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
    """Allocate every free block of the device's caching allocator, fill it, and free it again.

    The call has run before, so its next run will be given those blocks.
    """
    if not hasattr(backend := backend_of(device), "memory_snapshot"):
        return
    index, stream = torch.device(device).index or 0, _current_stream(backend)
    sizes = []
    for segment in backend.memory_snapshot():
        is_private = any(segment.get("segment_pool_id", ()))  # A CUDA graph's private pool.
        if (segment["device"], segment.get("stream", stream)) == (index, stream) and not is_private:
            for size in (b["size"] for b in segment["blocks"] if b["state"] == "inactive"):
                most = _SMALL_BYTES if segment["segment_type"] == "small" else size
                sizes += [min(most, size - start) for start in range(0, size, most)]
    held = []
    with contextlib.suppress(RuntimeError):  # A leftover block may be too small to allocate.
        for size in sorted(sizes, reverse=True):
            held.append(torch.full([size], filler, dtype=torch.uint8, device=device))


def _current_stream(backend: Any) -> object:
    stream = getattr(backend, "current_stream", lambda: None)()
    return getattr(stream, "cuda_stream", None) or getattr(stream, "sycl_queue", 0)


@functools.cache
def _mallopt() -> Any:
    """Return glibc's `mallopt`, or a function that does nothing with any other C library."""
    return getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
