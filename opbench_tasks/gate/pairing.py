"""Finds the cases of a comparison: all that either side declares from the working tree's files."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from opbench_tasks.base.cases import BrokenFile, Case, Selection
from opbench_tasks.base.errors import UsageError
from opbench_tasks.discovery.discover import Discovery, discover
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.targets.opening import OpenTarget


@dataclass
class Pairing:
    cases: list[Case]
    broken_files: list[BrokenFile]  # The files that neither side can import.
    lacking: dict[str, str]  # By case id: why only the candidate can create the case.
    dropped: set[str]  # The ids that only the baseline declares, in files that both sides import.
    stopped_early: dict[str, str]  # By timer script: why it stopped early, if it did on both sides.
    partly_chosen: set[str]  # The files in which some configs were not selected.


def pair(baseline: OpenTarget, candidate: OpenTarget, selection: Selection) -> Pairing:
    with ThreadPoolExecutor() as threads:
        tries = [
            threads.submit(discover, side.wave, selection, files=side.loaded_files)
            for side in (baseline, candidate)
        ]
    # If one side cannot declare a case, the case is kept, and counts as failing on that side.
    old, new = (None if isinstance(t.exception(), UsageError) else t.result() for t in tries)
    found = [side for side in (old, new) if side] or [tries[-1].result()]
    named = {config_id for side in found for config_id in side.named}
    cases = {
        case.case_id: case
        for side in found
        for case in side.cases
        # Prefer a real name to a guessed one.
        if case.config_id in side.named or case.config_id not in named
    }
    broken = [{file.file for file in side.broken_files} for side in found]
    in_both = [file for file in found[-1].broken_files if all(file.file in own for own in broken)]
    working = {case.case_id for case in _made_by(old)}
    lacking = [case for case in _made_by(new) if case.case_id not in working]
    whys = {file: _why(baseline, old, file) for file in {case.file for case in lacking}}
    declared = {case.case_id for case in new.cases} if new else set()
    stopped = found[-1].stopped_early.items()
    return Pairing(
        [*cases.values()],
        in_both,
        {case.case_id: whys[case.file] for case in lacking},
        {c.case_id for c in _made_by(old) if new and c.file not in broken[-1]} - declared,
        {file: why for file, why in stopped if file in found[0].stopped_early},
        found[-1].partly_chosen,
    )


def _made_by(side: Discovery | None) -> list[Case]:
    return [case for case in side.cases if case.config_id in side.named] if side else []


def _why(baseline: OpenTarget, found: Discovery | None, file: str) -> str:
    try:
        baseline.wave.load(file)
    except ProbeFailure as failure:
        return str(failure)
    failures = (one for one in (found.init_failures if found else ()) if one.file == file)
    return str(next(failures, "the baseline does not declare some of the file's cases"))
