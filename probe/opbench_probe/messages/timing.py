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
    first_call_ns: int | None  # None if this process has made the case before.
    compile_s: float | None
    device: str
    tf32: str | None
    volume: int  # The file system that torch is installed on.
    torch_inode: int
    imports: Sequence[str] = ()  # What its `init` has imported that an interpreter could.
    disturbs_variants: bool = False  # Its variants cannot take turns in one process.
    way: str = ""  # A digest of the functions that it calls, if it was to watch its rivals.


@dataclass(frozen=True)
class Build(Request[Built]):
    """Make a case's inputs and its first call. A later slot takes the inputs of the first."""

    stage = "build"
    may_hold_a_script = True

    address: Address
    mode: str = "eager"
    slot: int = 0
    has_rivals: bool = False  # Other variants are to take turns with it in this probe.
    watches_rivals: bool = False  # It is not yet known that they can.
    graphs: bool = False
    flush: bool = False
    clocked: bool = False
    stateless: bool = False  # It is known to change nothing.
    threads: int | None = None  # These and the cores hold for this case alone.
    cores: list[int] | None = None
    resize: str = ""
    script: str = ""  # A reproducer, which is timed in the case's place.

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
    """Time so many pieces of so many calls, with no call between them."""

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
    """Let a test of pytest's go on after its call. The reply is its failure, if it fails."""

    stage = "inspection"


@dataclass(frozen=True)
class Release(Request[bool]):
    """End the case. The reply says whether the probe is as fit for the next as it was for this."""

    stage = "build"
    is_masked = False
