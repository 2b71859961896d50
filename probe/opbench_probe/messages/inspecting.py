"""Requests for facts about a timed case other than its time: memory, FLOPs, outputs and code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional

from opbench_probe.messages.wire import Message, Reply, Request


class _Inspecting(Request[Reply]):
    stage = "inspection"


@dataclass(frozen=True)
class OutputSummary(Message):
    form: str | None  # The output's dtype and shape, or None if they vary from call to call.
    nans: int
    checksum: float
    varies: bool = False


@dataclass
class Facts(Message):
    """Measurements of one call of a case, apart from its time.

    A field is None if it could not be measured, as when the case fails under a profiler or torch is
    too old.
    """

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
    """The code that a probe loaded for a case. Relative paths start at the repository's root."""

    roots: list[str]  # The top-level packages and modules.
    versions: dict[str, str]  # The version of each distribution that provides one of `roots`.
    # For each of those distributions: its dist-info folder, and the folder it was installed from.
    installs: dict[str, tuple[str, str | None]]
    missed: dict[str, list[str]]  # For each module that was not found, the folders searched.
    shared: list[str]  # Files loaded from the working tree, and not from the commit under test.
    # The file and first line of each function in the working tree that the timed call runs.
    entered: list[tuple[str, int]]


@dataclass(frozen=True)
class TraceCode(_Inspecting[LoadedCode]):
    is_masked = False
