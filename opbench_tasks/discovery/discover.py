"""Lists the cases of a suite.

The files are imported in a probe process, so that a faulty file cannot harm the process that plans
the run.
"""

import functools
import logging
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from opbench_probe.base.choices import unknown
from opbench_probe.base.declarations import (
    LOOKED_FOR,
    MAY_DECLARE,
    is_for_asv,
    is_for_pytest,
    is_imported_by,
    looks_like_a_benchmark,
    source_of,
)
from opbench_probe.base.protocol import digest
from opbench_probe.messages.describing import IsKnownDevice
from opbench_tasks.base.cases import BrokenFile, Case, Selection
from opbench_tasks.base.errors import UsageError
from opbench_tasks.discovery.naming import Config, Earlier, InitFailure, modes_of, name_cases
from opbench_tasks.discovery.other_selections import flags_that_select
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.wave import Wave

_ASV = "the file is written for asv, whose classes opbench does not run. Use @opbench.benchmark"


@dataclass(frozen=True)
class Discovery:
    cases: list[Case]
    broken_files: list[BrokenFile]
    init_failures: list[InitFailure]
    # With `partly`: the error message for whatever was selected but not found.
    unmet: str | None = None
    named: set[str] = field(default_factory=set)  # The ids of the configs whose `init` succeeded.
    # By timer script: the reason why it stopped before its end.
    stopped_early: dict[str, str] = field(default_factory=dict)
    # The files in which some configs were not selected.
    partly_chosen: set[str] = field(default_factory=set)


def discover(
    wave: Wave,
    selection: Selection,
    earlier: Earlier = lambda: (),
    partly: bool = False,
    files: list[str] | None = None,
) -> Discovery:
    """Load the suite's files, and return the selected cases and any failures.

    `earlier` supplies the cases of past runs, whose names are used where `init` now fails. If part
    of the selection does not exist, UsageError is raised. With `partly`, the message is returned in
    `unmet` instead, since another pool's machines may declare the missing cases.
    """
    empty: list[str] = []
    lists_some_files = partly and files is not None  # The operators may well be in the other files.
    configs, broken = _load(wave, files := files or suite_files(selection), empty)
    _name_those_without_a_case([file for file in empty if file not in selection.suite], files)
    for warning in dict.fromkeys(text for config in configs for text in config.warnings):
        logging.getLogger("opbench").warning("%s", warning)
    stopped = {c.file: c.stopped_early for c in configs if c.stopped_early}
    for why in stopped.values():
        logging.getLogger("opbench").warning("%s. Any later timer call is missing", why)
    failures = [str(file) for file in broken]  # These may explain why a selected case is missing.
    if broken and not configs:
        what = f"the suite does not import in the target {wave.target.name!r}"
        raise UsageError("\n".join([what, *failures]))
    cases, init_failures, named, unmet = list[Case](), list[InitFailure](), set[str](), None
    try:
        _require_declarations([file for file in empty if file in selection.suite])
        cases, init_failures, named = name_cases(
            wave, _selected(wave, configs, selection), selection, earlier
        )
        failures += map(str, init_failures)
        if not lists_some_files:
            _require_operators(wave, configs, selection, cases, broken, earlier)
    except UsageError as error:
        unmet = "\n".join([str(error), *failures])
        if not partly:
            raise UsageError(unmet) from None
    wanted = selection.operators
    cases = [case for case in cases if not wanted or case.op in wanted]
    chosen = {case.config_id for case in cases}
    cut = {config.file for config in configs if config.config_id not in chosen}
    return Discovery(cases, broken, init_failures, unmet, named, stopped, cut)


def among(cases: list[Case], only: Collection[str]) -> list[Case]:
    """Return the cases whose name or id is in `only`, or all the cases if `only` is empty.

    An unknown name is logged as a warning, or raises UsageError if no name is known.
    """
    names = {name for case in cases for name in (case.case_id, case.case_name)}
    for name in {*only} - names:
        why = unknown("case", name, (case.case_name for case in cases))
        if names.isdisjoint(only):
            raise UsageError(why)
        logging.getLogger("opbench").warning("%s", why)
    return [case for case in cases if not only or case.case_id in only or case.case_name in only]


def declarations(wave: Wave, files: list[str]) -> tuple[str, set[str]]:
    """Return a digest of the configs that the files declare in this target, and their devices."""
    configs, _ = _load(wave, files)
    return _digest(configs), {config.device for config in configs}


def declared_beyond(
    wave: Wave, files: list[str], selection: Selection, declared: str, known: Container[str]
) -> tuple[list[Case], list[BrokenFile]]:
    """Return the selected cases that only this machine declares, and the files that fail to import.

    `declared` is the digest that `declarations` gave on the planning machine, and `known` holds the
    ids of the configs that are already planned.
    """
    configs, broken = _load(wave, files)
    if _digest(configs) == declared:
        return [], broken
    new = [config for config in _matching(configs, selection) if config.config_id not in known]
    cases, *_ = name_cases(wave, new, selection, earlier=lambda: ())
    wave.close()  # Naming may have left stand-in tensors in a benchmark's caches.
    wanted = selection.operators
    return [case for case in cases if not wanted or case.op in wanted], broken


def declaring_files(wave: Wave, files: list[str]) -> set[str]:
    """Return the files that contain the declarations which loading `files` finds.

    A declaration may be in one of `files`, or in a file that one of them imports.
    """
    return {config.file for config in _load(wave, files)[0]}


def _digest(configs: list[Config]) -> str:
    return digest(sorted({config.config_id for config in configs}))


def _load(
    wave: Wave, files: list[str], empty: list[str] | None = None
) -> tuple[list[Config], list[BrokenFile]]:
    """Load the files, and return their configs and the files that failed to import.

    Files that declare no config are appended to `empty`, if it is given.
    """
    configs, broken = [], []
    for file in files:
        try:
            configs += (own := wave.load(file))
        except ProbeFailure as failure:
            broken.append(BrokenFile(file, str(failure)))
        else:
            if not own and empty is not None:
                empty.append(file)
    return configs, broken


def _name_those_without_a_case(empty: list[str], files: list[str]) -> None:
    """Warn about each file in `empty` that looks like a benchmark but declares no case.

    These files were found by searching a folder, where most files without a case are harmless
    helpers.
    """
    for path in (path for path in map(Path, empty) if path.is_absolute()):
        if looks_like_a_benchmark(path) and not is_imported_by(path, map(Path, files)):
            why = f": {_ASV}" if is_for_asv(path) else ""
            _warn_once(f"{path} looks like a benchmark, but declares no case{why}")


@functools.cache
def _warn_once(text: str) -> None:
    logging.getLogger("opbench").warning("%s", text)


def _require_declarations(empty: list[str]) -> None:
    """Raise UsageError for files that the user named explicitly but that declare no benchmark.

    A file that may declare benchmarks on another machine only causes a warning.
    """
    gated = [f for f in empty if MAY_DECLARE.search(source_of(Path(f))) or is_for_pytest(Path(f))]
    for file in gated:
        logging.getLogger("opbench").warning("%s declares no benchmark on this machine", file)
    if silent := [file for file in empty if file not in gated]:
        why = _ASV if any(is_for_asv(Path(file)) for file in silent) else LOOKED_FOR
        raise UsageError(f"{', '.join(silent)} declares no benchmark: {why}")


def _selected(wave: Wave, configs: list[Config], selection: Selection) -> list[Config]:
    """Return the configs that match the selection, or raise a UsageError that says why none do.

    Each config is returned once, even if several files import it.
    """
    if not configs:
        raise UsageError(f"the suite declares no benchmark: {LOOKED_FOR}")
    tags = {"all", *(config.tag for config in configs)}
    if selection.tag == Selection.tag and selection.tag not in tags:
        choices = ", ".join(sorted(tags))
        raise UsageError(
            f"no case has the default tag, {selection.tag}: give --tag one of {choices}"
        )
    _require("tag", [selection.tag], tags)
    declared = {"cpu", "cuda", *(config.device for config in configs)}
    for device in (device for device in selection.devices if device not in declared):
        if not wave.probe().ask(IsKnownDevice(device)):
            advice = (
                "If the device comes from a back end, add that back end's module to the target's "
                "`imports`"
            )
            raise UsageError(f"{unknown('device', device, declared)}. {advice}")
    if not (selected := _matching(configs, selection)):
        raise UsageError(f"no case has the {_scope(selection)}")
    return selected


def _matching(configs: list[Config], selection: Selection) -> list[Config]:
    selected = {
        (config.file, config.config_id): config
        for config in configs
        if selection.tag in ("all", config.tag)
        and (not selection.devices or config.device in selection.devices)
        and modes_of(config, selection.modes)
    }
    return list(selected.values())


def _require_operators(
    wave: Wave,
    configs: list[Config],
    selection: Selection,
    cases: list[Case],
    broken: list[BrokenFile],
    earlier: Earlier,
) -> None:
    known = {case.op for case in cases}
    # An operator whose file is broken must not keep the other selected operators from running.
    if broken and known & set(selection.operators):
        files = {file.file for file in broken}
        known |= {case.op for case in earlier() if case.file in files}
    if not (missing := [op for op in selection.operators if op not in known]):
        return
    flags = flags_that_select(wave, configs, selection, missing)
    scope = _scope(selection) + ("" if selection.suite else " of the built-in suite")
    problems = [
        f"the operator {op!r} has no case for the {scope}. It has cases under {flags[op]}"
        if op in flags
        else unknown(f"operator (for the {scope})", op, known)
        for op in missing
    ]
    raise UsageError("\n".join(problems))


def _scope(selection: Selection) -> str:
    devices = f" and device {', '.join(selection.devices)}" if selection.devices else ""
    modes = "" if "eager" in selection.modes else f" and mode {', '.join(selection.modes)}"
    return f"tag {selection.tag}{devices}{modes}"


def _require(kind: str, names: Iterable[str], valid: set[str]) -> None:
    if wrong := [unknown(kind, name, valid) for name in names if name not in valid]:
        raise UsageError("\n".join(wrong))
