"""Selects the declared cases that match a script's command-line flags."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from typing import NamedTuple

import torch

from opbench_probe.base.choices import unknown
from opbench_probe.messages.listing import Naming
from opbench_probe.registering.registry import CONFIGS, Config
from opbench_probe.runtime.devices import accelerators, is_known
from opbench_probe.suite_files import naming


class Chosen(NamedTuple):
    config: Config
    op: str
    grad_input: int
    name: str


def choose(args: Namespace, tag: str | None) -> list[Chosen]:
    """Return the cases that match the flags and `tag`.

    Raise ValueError for a tag, device, test name or operator that does not exist at all, since that
    is probably a typo.
    """
    if not CONFIGS:  # A file may declare cases only if the machine has their hardware.
        print("# The file declares no benchmark on this machine", file=sys.stderr)
        return []
    tags = {"all", "short", "long", *(config.tag for config in CONFIGS)}
    if tag and tag not in tags:
        raise ValueError(unknown("tag", tag, tags))
    devices = {"cpu", *accelerators(), *(config.device for config in CONFIGS)}
    if args.device and args.device not in devices and not is_known(args.device):
        raise ValueError(unknown("device", args.device, devices))
    everything = list(range(len(CONFIGS)))
    cases = _named(
        [
            number
            for number, config in enumerate(CONFIGS)
            if tag in (None, "all", config.tag)
            and (args.device in (None, config.device) or "device" not in config.values)
            and config.framework in (args.framework or [config.framework])
            and not (args.forward_only and config.direction == "backward")
        ]
    )
    ops, names = {case.op for case in cases}, {case.name for case in cases}
    if args.test_name and args.test_name not in names:
        _require("test name", [args.test_name], names, {case.name for case in _named(everything)})
    if missing := sorted({*(args.operators or ())} - ops):
        declared = _named(everything)
        _require("operator", args.operators, ops, {case.op for case in declared})
        for op in missing:
            print(f"# No case of {op!r} passes the filters{_where(op, declared)}", file=sys.stderr)
    return [
        case
        for case in cases
        if case.op in (args.operators or ops)
        and args.test_name in (None, case.name)
        and (not args.operator_range or case.op[:1].lower() in args.operator_range)
    ]


def _require(kind: str, asked: list[str], at_hand: set[str], declared: set[str]) -> None:
    if not declared & {*asked}:
        raise ValueError(unknown(kind, asked[0], at_hand or declared))


def _where(op: str, declared: list[Chosen]) -> str:
    """Return a sentence that names the operator's tags and devices, if it has any case."""
    places = sorted({(case.config.tag, case.config.device) for case in declared if case.op == op})
    flags = "; ".join(f"--tag-filter {tag} --device {device}" for tag, device in places)
    return f". It has cases under {flags}" if flags else ""


def _named(numbers: list[int]) -> list[Chosen]:
    """Return the named cases of the configs with these indices in `CONFIGS`.

    Naming runs each `init` with placeholder tensors. It is done in a child process, so that those
    tensors cannot end up in a cache that the timed cases would use.
    """
    sys.stdout.flush()
    with ProcessPoolExecutor(1, get_context("fork"), _keep_quiet) as child:
        namings = list(child.map(_name_cases, numbers, chunksize=64))
    return [
        Chosen(
            replace(CONFIGS[number], variant=case.variant),
            named.op,
            case.grad_input,
            case.case_name,
        )
        for number, named in zip(numbers, namings)
        for case in named.cases
    ]


def _keep_quiet() -> None:
    """Discard the child's output, which may concern operators that the user did not ask for."""
    torch.set_num_threads(1)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _name_cases(number: int) -> Naming:
    config = CONFIGS[number]
    try:
        return naming.name_cases(config)
    except Exception:  # Timing the case will raise the same error, and report it.
        return naming.name_after_failure(config)
