"""Times each case's variants beside its reference: the whole of `opbench rank` and `time`."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from opbench_tasks.base.cases import BrokenFile, Case, Selection
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.verdicts import Reason, Verdict
from opbench_tasks.compare.ranked import Ranked, never_faster_if_wrong, rows_of, without_backward
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.variant_trial import VariantTrial
from opbench_tasks.discovery.discover import among, discover
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.measure.seats import take_seat
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.opening import open_target
from opbench_tasks.targets.resolve import resolve

_MOST_WAVES = 6  # An author waits for the answer, and the interval tells how close it is.


@dataclass(frozen=True)
class Ranking:
    rows: list[Ranked]
    torch_version: str
    testbed: str
    broken_files: list[BrokenFile]
    interrupted: bool

    @property
    def has_faults(self) -> bool:
        return bool(self.broken_files) or any(
            row.verdict in (Verdict.WRONG, Verdict.FAILED) for row in self.rows
        )


def rank_variants(
    target: Target,
    selection: Selection,
    timing: Timing,
    rules: Rules,
    cache: Cache,
    only: Sequence[str] = (),
    are_statements: bool = False,
) -> Ranking:
    """Statements need not agree with each other, and their setup must work."""
    files, rules = (
        suite_files(selection),
        replace(rules, max_waves=min(rules.max_waves, _MOST_WAVES)),
    )
    timing = replace(timing, l2_cache=timing.l2_cache or "flushed")  # As do_bench has it.
    with ExitStack() as stack:
        stack.enter_context(take_seat(timing, [target], selection.may_use_cuda))
        resolved = resolve(target, cache.downloads)
        opened = stack.enter_context(open_target(resolved, cache, timing, False, files))
        opened.wave.launch()
        found = discover(opened.wave, selection)
        if are_statements and found.init_failures:
            raise UsageError(f"--setup fails: {found.init_failures[0].error}")
        if not opened.ask("has_set_variables") and len(files) == 1:
            opened.wave.allow_preloading()
        models = opened.device_models({case.device for case in found.cases})
        version = opened.ask("describe_build", packages=[])["torch_version"]
        opened.wave.close()
        groups = [
            [VariantTrial(case, own[0], rules, not are_statements) for case in own[1:] or own]
            for own in _by_case(found.cases, only)
        ]
        trials, interrupted = [trial for own in groups for trial in own], False
        for trial in (trial for trial in trials if trial.case.device not in models):
            trial.close(Verdict.SKIPPED, Reason.NO_DEVICE, f"no {trial.case.device} device")
        try:
            sides = [opened.ready] * 2
            settle(trials, sides, timing, rules, shown=not are_statements, of_variants=True)
        except KeyboardInterrupt:
            interrupted = True
            for trial in (trial for trial in trials if trial.undecided):
                trial.close(Verdict.INCONCLUSIVE, Reason.INTERRUPTED, "interrupted")
    rows = [row for own in groups for row in rows_of(own, len(selection.modes) > 1)]
    rows += without_backward(rows)
    testbed = str(describe_machine(", ".join(filter(None, models.values())))["testbed"])
    return Ranking(never_faster_if_wrong(rows), version, testbed, found.broken_files, interrupted)


def _by_case(cases: list[Case], only: Sequence[str]) -> list[list[Case]]:
    """Group the variants and modes of each case. The first in the first mode is its reference."""
    groups = defaultdict(list)
    for case in cases:
        groups[case.file, case.config_id, case.grad_input].append(case)
    shared = {case.shared_name for case in cases} & {*only}
    named = among(cases, [name for name in only if name not in shared]) if {*only} - shared else []
    wanted = shared | {case.shared_name for case in named}
    return [own for own in groups.values() if not only or own[0].shared_name in wanted]
