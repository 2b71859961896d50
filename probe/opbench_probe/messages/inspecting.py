"""Requests for what else there is to know of a case that has been timed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional

from opbench_probe.messages.wire import Message, Reply, Request


class _Inspecting(Request[Reply]):
    stage = "inspection"


@dataclass(frozen=True)
class OutputSummary(Message):
    form: str | None  # Its dtype and shape. None if they vary from call to call.
    nans: int
    checksum: float
    varies: bool = False


@dataclass
class Facts(Message):
    """A fact that cannot be had is None: a case may object to being watched, or torch be old."""

    peak_bytes: int | None = None
    largest_block_bytes: int | None = None
    overhead_us: float | None = None
    bytes_moved: int | None = None
    flops: int | None = None
    limit_gb_per_s: float | None = None
    limit_gflop_per_s: float | None = None
    outputs: list[OutputSummary] | None = None


@dataclass(frozen=True)
class Inspect(_Inspecting[Facts]):
    with_limits: bool


@dataclass(frozen=True)
class MeasurePeak(_Inspecting[Optional[int]]):
    slot: int


@dataclass(frozen=True)
class LoadedCode(Message):
    """What a probe has loaded for a case. Relative paths start at the top of the repository."""

    roots: list[str]  # The top-level packages and modules.
    versions: dict[str, str]  # Of their distributions.
    installs: dict[str, tuple[str, str | None]]  # Each one's record, and its source folder.
    missed: dict[str, list[str]]  # By module that was not found: the folders that were searched.
    shared: list[str]  # The files that came from the working tree, and not from its own commit.
    entered: list[tuple[str, int]]  # Their functions that the timed call runs: a file and a line.


@dataclass(frozen=True)
class TraceCode(_Inspecting[LoadedCode]):
    is_masked = False
