"""Requests for a case's profile, and for the lines of a script that repeats it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opbench_probe.messages.wire import Address, Message, Request

Tally = dict[str, list[float]]  # By name: a count and a time in µs, for one call.


@dataclass(frozen=True)
class CallProfile(Message):
    tree: Tally
    kernels: Tally


@dataclass(frozen=True)
class ProfileCalls(Request[CallProfile]):
    calls: int


@dataclass(frozen=True)
class ExportTrace(Request[str]):
    """The trace is sent as text, since the probe of a script may not write the user's files."""

    calls: int


@dataclass(frozen=True)
class CallDescription(Message):
    allocations: list[int]
    python: dict[str, int]  # How often it calls each function.
    configuration: dict[str, str]


@dataclass(frozen=True)
class DescribeCall(Request[CallDescription]):
    pass


@dataclass(frozen=True)
class Recording(Message):
    """Lines of Python."""

    setup: list[str]
    restore: list[str]
    call: list[str]
    imports: Sequence[str] = ()


@dataclass(frozen=True)
class Record(Request[Recording]):
    address: Address
    with_libraries: bool = False  # The lines call them, in place of the operators that they call.
