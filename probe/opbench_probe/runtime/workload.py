"""A case made ready to time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

Call = Callable[[], object]


@dataclass(frozen=True)
class Workload:
    call: Call
    restore: Call | None  # To be run, untimed, before each call.
    device: str  # As torch names it, such as "cuda:1".
    inputs: str  # Their dtypes and shapes, such as "2*float32[8,16]".
    benchmark: Any = None
    compile_s: float | None = None
    loop: Callable[[int], object] | None = None  # Makes so many calls, without Python between.
    seeds: Sequence[Any] = ()  # The gradients that backward starts from.
    forwards: Sequence[Call] = ()  # Its forward in its mode, and eager.
    random: bool = False  # Its forward draws random numbers.
    # Makes a call and returns its own nanoseconds, where `call` would add what is not the case's.
    clocked: Callable[[], int] | None = None
    rewind: Call | None = None  # Makes its state independent of the number of calls so far.
    first_call_ns: int | None = None
    footprint_bytes: int = 0  # Of its inputs and its result.
    result_bytes: int = 0
    input_elements: Sequence[int] = ()  # Of each tensor that `inputs` describes.

    def reset(self) -> None:
        if self.restore:
            self.restore()

    def on(self, device: str) -> Workload:
        """Return it for that device, where its inputs have not shown that it uses one."""
        return self if device == "cpu" else replace(self, device=device, clocked=None)


def call_watched(work: Workload, note: Callable[[FrameType, str, Any], None]) -> None:
    """Make one call, and tell `note` of each function that it enters and leaves."""
    work.reset()
    sys.setprofile(note)
    try:
        work.call()
    finally:
        sys.setprofile(None)
