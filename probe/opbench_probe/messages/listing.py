"""Requests for what a file declares, and for the names of its cases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opbench_probe.messages.wire import Address, Message, Request


@dataclass(frozen=True)
class DeclaredConfig(Message):
    config_id: str
    identity: Sequence[str]  # The texts that its id is made from.
    file: str
    benchmark: str
    listed_op: str | None
    framework: str
    tag: str
    device: str
    direction: str
    params: dict[str, str]
    benchmark_version: str
    calls_per_step: int | None
    own_mode: str | None  # The only one that it is timed in.
    renamed: dict[str, str]
    warnings: list[str]
    stopped_early: str | None
    places: dict[str, int]  # By variant: the number of its timer call within a script.


@dataclass(frozen=True)
class Load(Request[bool]):
    """Run a file's top level.

    If it is `watched`, the reply says whether it has left alone all that an import may read.
    """

    file: str
    watched: bool = False


@dataclass(frozen=True)
class ListConfigs(Request[list[DeclaredConfig]]):
    is_masked = False

    file: str


@dataclass(frozen=True)
class NamedCase(Message):
    case_name: str
    grad_input: int = 0
    variant: str = ""
    former_name: str | None = None


@dataclass(frozen=True)
class Naming(Message):
    op: str
    cases: list[NamedCase]
    variants: Sequence[str] = ()  # All of a function's, also those with no case in this direction.


@dataclass(frozen=True)
class NameCases(Request[Naming]):
    """`without_init_as` gives the names under that operator, for a config whose `init` fails."""

    is_masked = False

    file: str
    config_id: str
    without_init_as: str | None = None


@dataclass(frozen=True)
class ListLateImports(Request[list[str]]):
    """Name the parts of torch and Triton that the probe has imported since it was forked."""


@dataclass(frozen=True)
class ListDispatched(Request[list[str]]):
    """Run a case once, and name the ATen operators that it reaches."""

    address: Address
