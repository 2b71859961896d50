"""Finds the cases of a comparison, and what its baseline is to run for each."""

import filecmp
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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
    return pairing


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
        if not lacking and own.exists() and filecmp.cmp(own, file, shallow=False):
            continue
        earlier = _declared_in(baseline, own, selection)
        for case in cases:
            if earlier is not None and case.case_id not in earlier:
                (pairing.new if case in lacking else pairing.newly_named).add(case.case_id)
            elif earlier and case in lacking:
                pairing.earlier[case.case_id] = earlier[case.case_id]
                pairing.own_files[str(relative)] = _why(baseline, old, file)


def _declared_in(baseline: OpenTarget, file: Path, selection: Selection) -> dict[str, Case] | None:
    """Return None if the file cannot tell, since it fails there too."""
    if not file.exists():
        return {}
    with suppress(UsageError):
        every = replace(selection, suite=(), tag="all", operators=(), devices=())
        found = discover(baseline.wave, every, files=[str(file)])
        return None if found.init_failures else {case.case_id: case for case in found.cases}
    return None


def _why(baseline: OpenTarget, old: Discovery | None, file: str) -> str:
    try:
        baseline.wave.probe(file).ask("load", file=file)
    except ProbeFailure as failure:
        return str(failure)
    return old.init_failures[0] if old and old.init_failures else "it lacks some cases there"
