"""`Workload`: a case whose inputs have been made, and which is ready to be timed."""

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
    restore: Call | None  # Undoes a call's changes. It runs, untimed, before each call.
    device: str  # As torch names it, such as "cuda:1".
    inputs: str  # The inputs' dtypes and shapes, such as "2*float32[8,16]".
    benchmark: Any = None
    compile_s: float | None = None
    loop: Callable[[int], object] | None = None  # Makes n calls with no Python code between them.
    seeds: Sequence[Any] = ()  # The gradients that backward starts from.
    forwards: Sequence[Call] = ()  # The forward call in the case's mode, and then in eager mode.
    random: bool = False  # True if the call draws random numbers.
    # Makes one call and returns its time in ns. It is used where timing `call` from outside would
    # include overhead, such as that of starting autograd's engine.
    clocked: Callable[[], int] | None = None
    rewind: Call | None = None  # Resets counters, so that no state depends on the calls so far.
    first_call_ns: int | None = None
    footprint_bytes: int = 0  # The size of the inputs and the result together.
    result_bytes: int = 0
    input_elements: Sequence[int] = ()  # The element count of each tensor in `inputs`.

    def reset(self) -> None:
        if self.restore:
            self.restore()

    def on(self, device: str) -> Workload:
        """Return a copy that is timed on `device`, for a call whose inputs do not reveal it."""
        return self if device == "cpu" else replace(self, device=device, clocked=None)


def call_watched(work: Workload, note: Callable[[FrameType, str, Any], None]) -> None:
    """Make one call with `note` as the `sys.setprofile` hook, which sees each function call."""
    work.reset()
    sys.setprofile(note)
    try:
        work.call()
    finally:
        sys.setprofile(None)
