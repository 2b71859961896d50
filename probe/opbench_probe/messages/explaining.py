"""Requests for a case's profile, and for the source of a script that reproduces the case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opbench_probe.messages.wire import Address, Message, Request

Tally = dict[str, list[float]]  # By name: the count and the time in µs, per call of the case.


@dataclass(frozen=True)
class CallProfile(Message):
    tree: Tally
    kernels: Tally


@dataclass(frozen=True)
class ProfileCalls(Request[CallProfile]):
    calls: int


@dataclass(frozen=True)
class ExportTrace(Request[str]):
    """Profile `calls` calls and reply with the profiler's trace as text.

    The parent saves the trace, because a probe that runs a script cannot write the user's files.
    """

    calls: int


@dataclass(frozen=True)
class CallDescription(Message):
    allocations: list[int]
    python: dict[str, int]  # How often the case calls each Python function.
    configuration: dict[str, str]


@dataclass(frozen=True)
class DescribeCall(Request[CallDescription]):
    pass


@dataclass(frozen=True)
class Recording(Message):
    """The lines of Python source from which a script that reproduces a case is assembled."""

    setup: list[str]
    restore: list[str]
    call: list[str]
    imports: Sequence[str] = ()


@dataclass(frozen=True)
class Record(Request[Recording]):
    address: Address
    # Record calls of library functions, instead of the operators that those functions call.
    with_libraries: bool = False
