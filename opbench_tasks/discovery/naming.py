"""Turns configs into cases with names and ids, even if a benchmark's `init` fails."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from opbench_probe.base.protocol import digest
from opbench_probe.messages.listing import NamedCase, Naming
from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.secret_names import Config as Config
from opbench_tasks.measure.wave import Wave

Earlier = Callable[[], Iterable[Case]]  # Returns the cases of past runs, oldest first.
_COPIED = ("framework", "device", "direction", "tag", "params", "file", "benchmark_version")


class InitFailure(NamedTuple):
    file: str
    benchmark: str
    error: str

    def __str__(self) -> str:
        return f"the init of {self.benchmark} failed: {self.error}"


def modes_of(config: Config, modes: Iterable[str]) -> list[str]:
    """Return the requested `modes` that the config can run in.

    Caffe2 configs run only in eager mode. A config that fixes its own mode runs in that mode if
    either it or "eager" is requested.
    """
    if config.own_mode:
        return [config.own_mode] if {"eager", config.own_mode} & {*modes} else []
    return [mode for mode in modes if mode == "eager" or config.framework == "pytorch"]


def name_cases(
    wave: Wave, configs: list[Config], selection: Selection, earlier: Earlier
) -> tuple[list[Case], list[InitFailure], set[str]]:
    """Return the configs' cases, the `init` failures, and the ids of the configs that succeeded.

    A config whose `init` fails still gets cases, with names from an earlier run or guessed, so that
    the failure is recorded when those cases are timed.
    """
    namings: dict[int, Naming] = {}
    failures = {}
    for number, config in enumerate(configs):
        try:
            namings[number] = wave.name_cases(config, selection.operators)
        except ProbeFailure as failure:
            failures[_owner(config)] = InitFailure(config.file, config.benchmark, str(failure))
    ops = {_owner(configs[number]): naming.op for number, naming in namings.items()}
    remembered = _remembered(earlier() if failures else ())
    files = defaultdict(list)
    for config in configs:
        files[config.config_id].append(config.file)

    cases = []
    for number, config in enumerate(configs):
        config_id = config.config_id
        naming = namings.get(number) or remembered.get(config_id)
        naming = naming or _guess(wave, config, ops.get(_owner(config)))
        # This is empty, unless files with the same name in different folders declare the same
        # config.
        path = config.file.removeprefix(os.path.commonpath(files[config_id]))
        modes = modes_of(config, selection.modes)
        for mode, named in itertools.product(modes, naming.cases):
            variant = named.variant
            place = config.renamed.get(variant, variant) or named.grad_input
            copied = {key: getattr(config, key) for key in _COPIED}
            copied["params"] = config.params | ({"variant": variant} if variant else {})
            cases.append(
                Case(
                    case_id=digest(config_id, path, place, mode),
                    mode=mode,
                    op=naming.op,
                    config_id=config_id,
                    former_op=config.renamed.get(naming.op),
                    calls_per_step=config.calls_per_step,
                    **vars(named),
                    **copied,
                )
            )
    return cases, list(failures.values()), {configs[number].config_id for number in namings}


def _remembered(cases: Iterable[Case]) -> dict[str, Naming]:
    namings: dict[str, Naming] = {}
    for case in cases:
        own = NamedCase(case.case_name, case.grad_input, case.variant, case.former_name)
        earlier = namings[case.config_id].cases if case.config_id in namings else []
        # A repeated case means that a later run's list has begun, which replaces the earlier one.
        if any((o.grad_input, o.variant) == (case.grad_input, case.variant) for o in earlier):
            earlier = []
        namings[case.config_id] = Naming(case.op, [*earlier, own])
    return namings


def _guess(wave: Wave, config: Config, siblings_op: str | None) -> Naming:
    op = siblings_op or config.listed_op or config.benchmark
    try:
        return wave.name_cases(config, [op], without_init_as=op)
    except ProbeFailure:  # The benchmark's `test_name` needs attributes that `init` sets.
        return Naming(op, [NamedCase("_".join([op, *config.params.values()]))])


def _owner(config: Config) -> tuple[str, str, str | None]:
    return config.file, config.benchmark, config.listed_op
