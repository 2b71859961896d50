"""Finds which ATen operators a suite dispatches to, by running each case once."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from opbench_probe.messages.describing import ListAtenOperators
from opbench_probe.messages.listing import ListDispatched
from opbench_tasks.base.cases import Case
from opbench_tasks.base.progress import CaseProgress
from opbench_tasks.base.verdicts import Status
from opbench_tasks.base.wording import count
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.targets.opening import OpenTarget

_log = logging.getLogger("opbench")


@dataclass(frozen=True)
class Coverage:
    """One row of `opbench list --coverage`."""

    aten: str  # Also stands for the operator's in-place form.
    core: bool
    covered: bool
    ops: list[str]  # The suite's operators that dispatch to this ATen operator.
    why_not: str | None


def find_coverage(target: OpenTarget, cases: Sequence[Case]) -> list[Coverage]:
    declared = target.wave.probe().ask(ListAtenOperators())

    def twin(name: str) -> str:
        return name[:-1] if name.endswith("_") and name[:-1] in declared else name

    core = {twin(name) for name, is_core in declared.items() if is_core}
    users = defaultdict(set)
    for case, names in _dispatched(target, cases):
        for name in names:
            users[twin(name)].add(case.op)
    return [
        Coverage(name, name in core, bool(users[name]), sorted(users[name]), _why_not(name, users))
        for name in sorted(set(map(twin, declared)))
    ]


def coverage_in_words(rows: Sequence[Coverage]) -> str:
    core = [row for row in rows if row.core]
    reached, of_core = (sum(row.covered for row in some) for some in (rows, core))
    words = f"The cases dispatch to {reached} of {len(rows)} ATen operators"
    return f"{words}, and to {of_core} of the {len(core)} of Core ATen" if core else words


def _dispatched(target: OpenTarget, cases: Sequence[Case]) -> list[tuple[Case, list[str]]]:
    wave, here = target.wave, target.device_models({case.device for case in cases})
    eager = {(case.file, case.config_id, case.grad_input): case for case in cases}
    runnable = [case for case in eager.values() if case.device in here]
    found, failures = [], []
    with closing(CaseProgress("Running each case once", len(runnable))) as progress:
        for case in runnable:
            try:
                found.append((case, wave.probe(case.file).ask(ListDispatched(case.address))))
            except ProbeFailure as failure:
                if failure.status != Status.SKIPPED:
                    failures.append(f"{case.case_name}: {failure}")
            progress.advance()
    if failures:
        _log.warning(
            "%s failed, and so added no coverage. The first failure: %s",
            count(len(failures), "case"),
            failures[0],
        )
    return found


def _why_not(name: str, users: dict[str, set[str]]) -> str | None:
    shape_only = name.startswith("sym_") and not users[name]
    return "computes nothing: it only concerns shapes" if shape_only else None
