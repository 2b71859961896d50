"""Requests for the configs that a benchmark file declares, and for the names of their cases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opbench_probe.messages.wire import Address, Message, Request


@dataclass(frozen=True)
class DeclaredConfig(Message):
    config_id: str
    identity: Sequence[str]  # The texts that `config_id` is made from.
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
    own_mode: str | None  # If set, the only mode in which this config is timed.
    renamed: dict[str, str]
    warnings: list[str]
    stopped_early: str | None
    places: dict[str, int]  # For each variant, the position of its timer call within the script.


@dataclass(frozen=True)
class Load(Request[bool]):
    """Run the top level of a benchmark file.

    With `watched`, the reply is True if the file changed nothing that could affect a later import,
    such as an environment variable or `sys.path`. Without it, the reply is False.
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
    # All variants of a benchmark function, including those that have no case in this direction.
    variants: Sequence[str] = ()


@dataclass(frozen=True)
class NameCases(Request[Naming]):
    """Ask for the operator name and the case names of a config.

    For a config whose `init` fails, set `without_init_as` to an operator name: `init` is then
    skipped, and the cases are named after that operator.
    """

    is_masked = False

    file: str
    config_id: str
    without_init_as: str | None = None


@dataclass(frozen=True)
class ListLateImports(Request[list[str]]):
    """Ask which submodules of torch and Triton the probe has imported since it was forked."""


@dataclass(frozen=True)
class ListDispatched(Request[list[str]]):
    """Run a case once, and reply with the names of the ATen operators that it calls."""

    address: Address
