"""Turns configs into cases with names and ids, even where `init` fails to name them."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from opbench_probe.protocol import digest
from opbench_tasks.base.cases import Case
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.wave import Wave

Config = dict[str, Any]  # As `Session.load` describes one.
Naming = dict[str, Any]  # As `Session.name_cases` gives one.
Earlier = Callable[[], Iterable[Case]]  # The cases of past runs, the oldest first.
_COPIED = ("framework", "device", "direction", "tag", "params", "file", "benchmark_version")


def modes_of(config: Config, modes: Iterable[str]) -> list[str]:
    """Return those of the modes that the config can run in. Caffe2 has no compiler."""
    return [mode for mode in modes if mode == "eager" or config["framework"] == "pytorch"]


def name_cases(
    wave: Wave, configs: list[Config], modes: Sequence[str], earlier: Earlier
) -> tuple[list[Case], list[str]]:
    """The cases, and the failures of `init`. Whoever times such a case will record its failure."""
    namings: dict[int, Naming] = {}
    failures = {}
    for number, config in enumerate(configs):
        try:
            namings[number] = _ask(wave, config)
        except ProbeFailure as failure:
            failures[_owner(config)] = f"the init of {config['benchmark']} failed: {failure}"
    ops = {_owner(configs[number]): naming["op"] for number, naming in namings.items()}
    remembered = _remembered(earlier() if failures else ())
    files = defaultdict(list)
    for config in configs:
        files[config["config_id"]].append(config["file"])

    cases = []
    for number, config in enumerate(configs):
        config_id = config["config_id"]
        naming = namings.get(number) or remembered.get(config_id)
        naming = naming or _guess(wave, config, ops.get(_owner(config)))
        # Empty, unless files of one name in several folders declare the very same config.
        path = config["file"].removeprefix(os.path.commonpath(files[config_id]))
        cases += [
            Case(
                case_id=digest(config_id, path, grad_input, mode),
                mode=mode,
                case_name=name,
                op=naming["op"],
                config_id=config_id,
                grad_input=grad_input,
                former_op=config["renamed"].get(naming["op"]),
                calls_per_step=config["calls_per_step"],
                **{key: config[key] for key in _COPIED},
            )
            for mode in modes_of(config, modes)
            for grad_input, name in enumerate(naming["names"])
        ]
    return cases, list(failures.values())


def _ask(wave: Wave, config: Config, **arguments: object) -> Naming:
    where = {"file": config["file"], "config_id": config["config_id"]}
    return dict(wave.probe(config["file"]).ask("name_cases", **where, **arguments))


def _remembered(cases: Iterable[Case]) -> dict[str, Naming]:
    namings: dict[str, Naming] = {}
    for case in cases:
        if case.grad_input == 0:
            namings[case.config_id] = {"op": case.op, "names": []}
        namings[case.config_id]["names"].append(case.case_name)
    return namings


def _guess(wave: Wave, config: Config, siblings_op: str | None) -> Naming:
    op = siblings_op or config["listed_op"] or config["benchmark"]
    try:
        return _ask(wave, config, without_init_as=op)
    except ProbeFailure:  # Its `test_name` needs what `init` makes.
        return {"op": op, "names": ["_".join([op, *config["params"].values()])]}


def _owner(config: Config) -> tuple[str, ...]:
    return config["file"], config["benchmark"], config["listed_op"]
