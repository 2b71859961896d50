"""Lists the cases of a suite. A probe imports the files, so that none can harm the planner."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from opbench_probe.choices import DEVICES, unknown
from opbench_probe.protocol import digest
from opbench_tasks.cases import BrokenFile, Case, Selection
from opbench_tasks.errors import UsageError
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import Wave, open_wave
from opbench_tasks.plan.suite import suite_files

Config = dict[str, Any]  # As `Session.load` describes one.


@dataclass(frozen=True)
class Discovery:
    cases: list[Case]
    broken_files: list[BrokenFile]


def discover(selection: Selection, target: Target, timing: Timing) -> Discovery:
    files = suite_files(selection.suite)
    with open_wave(target, timing, pinned=False) as wave:
        configs, broken = _load(wave, files)
        try:
            cases = _of_operators(list(_cases(wave, _chosen(configs, selection))), selection)
        except UsageError as error:  # What was asked for may be in a file that did not import.
            notes = [f"{file.file} failed to import: {file.error}" for file in broken]
            raise UsageError("\n".join([str(error), *notes])) from None
    return Discovery(cases, broken)


def _ask(wave: Wave, do: str, **arguments: object) -> Any:
    return wave.probes(1)[0].ask(do, **arguments)


def _load(wave: Wave, files: list[str]) -> tuple[list[Config], list[BrokenFile]]:
    configs, broken = [], []
    for file in files:
        try:
            configs += _ask(wave, "load", file=file)
        except ProbeFailure as failure:
            broken.append(BrokenFile(file, str(failure)))
    return configs, broken


def _chosen(configs: list[Config], selection: Selection) -> list[Config]:
    """The configs of the tag and devices, each once: files may import one another."""
    if not configs:
        raise UsageError("the suite declares no benchmark: call generate_pt_test in its files")
    _require("tag", [selection.tag], {"all", *(config["tag"] for config in configs)})
    _require("device", selection.devices, {*DEVICES, *(config["device"] for config in configs)})
    chosen = {
        (config["file"], config["config_id"]): config
        for config in configs
        if selection.tag in ("all", config["tag"])
        and (not selection.devices or config["device"] in selection.devices)
    }
    if not chosen:
        raise UsageError(f"no case has the {_scope(selection)}")
    return list(chosen.values())


def _cases(wave: Wave, configs: list[Config]) -> Iterator[Case]:
    namings = [_name(wave, config) for config in configs]
    # A config whose init failed has no operator. It takes that of its class's other configs.
    ops = {_owner(c): naming["op"] for c, naming in zip(configs, namings, strict=True) if naming}
    namesakes: dict[str, int] = defaultdict(int)  # Files of one name, in different folders.
    for config, naming in zip(configs, namings, strict=True):
        naming = naming or _name_without_init(wave, config, ops.get(_owner(config)))
        config_id = config["config_id"]
        namesakes[config_id] += 1
        for grad_input, name in enumerate(naming["names"]):
            yield Case(
                case_id=digest(config_id, namesakes[config_id], grad_input, Case.mode),
                case_name=name,
                op=naming["op"],
                grad_input=grad_input,
                **{key: config[key] for key in ("device", "direction", "tag", "params", "file")},
                config_id=config_id,
            )


def _name(wave: Wave, config: Config) -> dict[str, Any] | None:
    try:
        return dict(_ask(wave, "name_cases", file=config["file"], config_id=config["config_id"]))
    except ProbeFailure:
        return None  # Whoever times the case will meet the same failure, and record it.


def _name_without_init(wave: Wave, config: Config, op: str | None) -> dict[str, Any]:
    op = op or config["listed_op"] or config["benchmark"]
    where = {"file": config["file"], "config_id": config["config_id"]}
    try:
        return dict(_ask(wave, "name_cases", **where, without_init_as=op))
    except ProbeFailure:  # Its `test_name` needs what `init` makes.
        return {"op": op, "names": ["_".join([op, *config["params"].values()])]}


def _owner(config: Config) -> tuple[str, ...]:
    return config["file"], config["benchmark"], config["listed_op"]


def _of_operators(cases: list[Case], selection: Selection) -> list[Case]:
    kind = f"operator (for the {_scope(selection)})"
    _require(kind, selection.operators, {case.op for case in cases})
    return [case for case in cases if not selection.operators or case.op in selection.operators]


def _scope(selection: Selection) -> str:
    devices = f" and device {', '.join(selection.devices)}" if selection.devices else ""
    return f"tag {selection.tag}{devices}"


def _require(kind: str, names: Iterable[str], valid: set[str]) -> None:
    if wrong := [unknown(kind, name, valid) for name in names if name not in valid]:
        raise UsageError("\n".join(wrong))
