"""Finds the cases of a comparison, and what its baseline is to run for each."""

import filecmp
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from opbench_probe.protocol import SOURCE_FILES
from opbench_tasks.base.cases import BrokenFile, Case, Selection
from opbench_tasks.base.errors import UsageError
from opbench_tasks.discovery.discover import Discovery, discover
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.targets.opening import OpenTarget
from opbench_tasks.targets.tree_build import top_of
from opbench_tasks.targets.trees import is_a_tree


@dataclass
class Pairing:
    cases: list[Case]
    broken_files: list[BrokenFile]  # Those that neither side can import.
    # By id: the case as the baseline's own commit declares it.
    earlier: dict[str, Case] = field(default_factory=dict)
    new: set[str] = field(default_factory=set)  # The baseline cannot run them, and never had them.
    newly_named: set[str] = field(default_factory=set)  # It never had them, but may run them.
    own_files: dict[str, str] = field(default_factory=dict)  # By file: why it runs its own.
    edited_helpers: list[str] = field(default_factory=list)  # It runs them as the change has them.


def pair(baseline: OpenTarget, candidate: OpenTarget, selection: Selection) -> Pairing:
    with ThreadPoolExecutor() as threads:
        tries = [
            threads.submit(discover, side.wave, selection, files=side.loaded_files)
            for side in (baseline, candidate)
        ]
    # A case that one side cannot even declare is a case that this side fails.
    old, new = (None if isinstance(t.exception(), UsageError) else t.result() for t in tries)
    found = [side for side in (old, new) if side] or [tries[-1].result()]
    named = {config_id for side in found for config_id in side.named}
    cases = {
        case.case_id: case
        for side in found
        for case in side.cases
        if case.config_id in side.named or case.config_id not in named  # Or it is only a guess.
    }
    broken = [{file.file for file in side.broken_files} for side in found]
    pairing = Pairing(
        [*cases.values()], [f for f in found[-1].broken_files if all(f.file in b for b in broken)]
    )
    if new and is_a_tree(baseline.resolved):
        _turn_to_its_own_files(pairing, baseline, selection, old, new)
        pairing.edited_helpers = _edited_helpers(baseline)
    return pairing


def _edited_helpers(baseline: OpenTarget) -> list[str]:
    top, source = top_of(baseline.resolved), Path(baseline.ready.python or "", SOURCE_FILES)
    files = (
        Path(file) for root in baseline.code.roots if not root.installed for file in root.files
    )
    own = (file.resolve() for file in files if not file.is_relative_to(source))
    names = [file.relative_to(top) for file in own if file.is_relative_to(top)]
    return [str(n) for n in names if (source / n).exists() and not _are_alike(source / n, top / n)]


def _are_alike(one: Path, other: Path) -> bool:
    return one.exists() and filecmp.cmp(one, other, shallow=False)


def _turn_to_its_own_files(
    pairing: Pairing,
    baseline: OpenTarget,
    selection: Selection,
    old: Discovery | None,
    new: Discovery,
) -> None:
    """A change may add an operator, which its benchmarks then ask of the baseline in vain."""
    top, source = top_of(baseline.resolved), Path(baseline.ready.python or "", SOURCE_FILES)
    working = {case.case_id for case in old.cases if case.config_id in old.named} if old else set()
    for file in dict.fromkeys(case.file for case in new.cases):
        if not (path := Path(file)).is_absolute() or not path.resolve().is_relative_to(top):
            continue
        own = source / (relative := path.resolve().relative_to(top))
        cases = [case for case in new.cases if case.file == file and case.config_id in new.named]
        lacking = [case for case in cases if case.case_id not in working]
        if not lacking and _are_alike(own, path):
            continue
        earlier, unknown = _declared_in(baseline, own, selection)
        for case in cases:
            if case.case_id in earlier and case in lacking:
                pairing.earlier[case.case_id] = earlier[case.case_id]
                pairing.own_files[str(relative)] = _why(baseline, old, file)
            elif not (case.case_id in earlier or unknown(case)):
                (pairing.new if case in lacking else pairing.newly_named).add(case.case_id)


def _declared_in(
    baseline: OpenTarget, file: Path, selection: Selection
) -> tuple[dict[str, Case], Callable[[Case], bool]]:
    """Return its cases by id, and the test for those on which it fails there too."""
    if not file.exists():
        return {}, lambda _: False
    try:
        found = discover(
            baseline.wave, replace(selection, suite=()), partly=True, files=[str(file)]
        )
    except UsageError:
        return {}, lambda _: True
    failed = {case.config_id for case in found.cases} - found.named
    named = {case.case_id: case for case in found.cases if case.config_id in found.named}
    return named, lambda case: case.config_id in failed


def _why(baseline: OpenTarget, old: Discovery | None, file: str) -> str:
    try:
        baseline.wave.probe(file).ask("load", file=file)
    except ProbeFailure as failure:
        return str(failure)
    return str(old.init_failures[0]) if old and old.init_failures else "it lacks some cases there"
