"""Requests to build a case and to time it. A probe holds each variant of a case in a `slot`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Union

from opbench_probe.messages.wire import Address, Message, Request


@dataclass(frozen=True)
class Built(Message):
    inputs: str
    input_elements: list[int]
    footprint_bytes: int
    result_bytes: int
    restored: bool
    first_call_ns: int | None  # None if this process has built the case before.
    compile_s: float | None
    device: str
    tf32: str | None
    volume: int  # The id of the file system that torch is installed on.
    torch_inode: int
    # Modules that building the case imported, and that an interpreter could preload.
    imports: Sequence[str] = ()
    disturbs_variants: bool = False  # True if the case's variants cannot take turns in one process.
    way: str = ""  # With `watches_rivals`, a digest of the functions that the case calls.


@dataclass(frozen=True)
class Build(Request[Built]):
    """Create a case's inputs and make its first call.

    A variant in a later slot shares the inputs of the variant in the first slot.
    """

    stage = "build"
    may_hold_a_script = True

    address: Address
    mode: str = "eager"
    slot: int = 0
    has_rivals: bool = False  # Other variants will take turns with this one in the probe.
    watches_rivals: bool = False  # Check whether this variant and the others affect each other.
    graphs: bool = False
    flush: bool = False
    clocked: bool = False
    stateless: bool = False  # An earlier build showed that a call changes no state.
    threads: int | None = None  # `threads` and `cores` apply to this case only.
    cores: list[int] | None = None
    resize: str = ""
    script: str = ""  # The source of a reproducer script, to be timed instead of the case.

    @property
    def time_limit(self) -> str:
        return "timeout_s" if self.mode == "eager" else "compile_timeout_s"


@dataclass(frozen=True)
class ChooseTimer(Request[str]):
    stage = "build"
    is_masked = False

    slot: int = 0


@dataclass(frozen=True)
class BlockSize(Message):
    calls: int
    lead_calls: int
    call_ns: float
    warmup_calls: int


@dataclass(frozen=True)
class WarmUp(Request[BlockSize]):
    stage = "build"
    is_masked = False

    timer: str
    block_ms: float
    slot: int = 0


@dataclass(frozen=True)
class BlockTimes(Message):
    time_ns: float
    launch_ns: float | None
    control_ns: int | None
    waited_ns: float


@dataclass(frozen=True)
class TimeBlock(Request[BlockTimes]):
    stage = "blocks"
    is_masked = False

    timer: str
    lead_calls: int
    calls: int
    control: bool = False
    slot: int = 0


@dataclass(frozen=True)
class TimeStretch(Request[list[float]]):
    """Time `pieces` consecutive blocks of `calls` calls each, and reply with each block's time.

    The untimed `lead_calls` come only before the first block, so no call between blocks is missed.
    """

    stage = "blocks"
    is_masked = False

    timer: str
    lead_calls: int
    calls: int
    pieces: int
    slot: int = 0


@dataclass(frozen=True)
class TimeControl(Request[int]):
    stage = "blocks"
    is_masked = False


@dataclass(frozen=True)
class FinishTest(Request[Union[str, None]]):
    """Run the rest of a pytest test after its timed call. The reply is its failure, if any."""

    stage = "inspection"


@dataclass(frozen=True)
class Release(Request[bool]):
    """Free the current case. The reply says whether the probe can be reused for another case."""

    stage = "build"
    is_masked = False
