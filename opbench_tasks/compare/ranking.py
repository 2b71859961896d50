"""Times each case's variants against its reference, for `opbench rank` and `opbench time`."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from opbench_probe.base.protocol import digest
from opbench_probe.messages.describing import DescribeBuild
from opbench_tasks.base.cases import BrokenFile, Case, Selection
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.progress import CaseProgress
from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.compare.contest import Contest
from opbench_tasks.compare.ranked import Ranked, ranked_rows
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM, Rules
from opbench_tasks.discovery.discover import among, discover
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.own_process import OwnProcess
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import Wave, open_wave
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.opening import open_target
from opbench_tasks.targets.resolve import resolve

# This is low because a user is waiting, and the interval shows any remaining doubt.
_MOST_WAVES = 6
_MOST_SHORT_WAVES = 8  # The limit when timing in the caller's process.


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
    """Time the variants of the selected cases in `target`, and return their ranking.

    `are_statements` is for the statements of `opbench time`: their outputs need not agree, and a
    failure of their setup is a UsageError.
    """
    files, rules = (
        suite_files(selection),
        replace(rules, max_waves=min(rules.max_waves, _MOST_WAVES)),
    )
    # The default of Triton's do_bench.
    timing = replace(timing, l2_cache=timing.l2_cache or "flushed")
    with ExitStack() as stack:
        stack.enter_context(reserve(timing, [target], selection.may_use_cuda))
        resolved = resolve(target, cache.downloads)
        opened = stack.enter_context(open_target(resolved, cache, timing, False, files))
        opened.wave.launch(files)
        found = discover(opened.wave, selection)
        if are_statements and found.init_failures:
            raise UsageError(f"--setup fails: {found.init_failures[0].error}")
        models = opened.device_models({case.device for case in found.cases})
        version = opened.ask(DescribeBuild()).torch_version
        opened.wave.close()
        contests = [Contest(own, rules, not are_statements) for own in by_case(found.cases, only)]
        for contest in (one for one in contests if one.reference.device not in models):
            why = Measurement(Status.SKIPPED, f"no {contest.reference.device} device")
            contest.ended[contest.reference.case_id] = why
        try:
            wave = stack.enter_context(open_wave([opened.ready], timing))
            due = [contest for contest in contests if contest.reference.device in models]
            while due:
                hold_contests(due, wave, rules, shown=not are_statements)
                due = [*filter(None, (contest.without_a_skipped_test() for contest in due))]
                contests += due
            interrupted = False
        except KeyboardInterrupt:
            interrupted = True
    has_modes = len(selection.modes) > 1
    if_untimed = "interrupted" if interrupted else "compare.budget_s is spent"
    rows = ranked_rows(contests, has_modes, if_untimed)
    testbed = str(describe_machine(", ".join(filter(None, models.values())))["testbed"])
    return Ranking(rows, version, testbed, found.broken_files, interrupted)


def rank_in_this_process(
    name: str, variants: Sequence[str], direction: str, wave: OwnProcess, rules: Rules
) -> Contest:
    """Rank the named variants in the caller's process, and return the finished contest.

    The first variant is the reference. `wave` must be able to build a case from its variant and
    direction alone.
    """
    cases = [
        Case(
            case_id=digest(variant, direction),
            case_name=f"{name}_{variant}" if variant else name,
            op=name,
            device="cpu",
            direction=direction,
            tag=Selection.tag,
            params={},
            file="",
            config_id=direction,
            variant=variant,
        )
        for variant in variants
    ]
    rules = replace(rules, max_waves=_MOST_SHORT_WAVES)
    hold_contests([contest := Contest(cases, rules, must_agree=True)], wave, rules, shown=False)
    return contest


def hold_contests(
    contests: Sequence[Contest], wave: Wave | OwnProcess, rules: Rules, shown: bool
) -> None:
    """Time further waves until every variant is decided, or the wave or time limit is reached."""
    end_s = math.inf
    for number in range(1, rules.max_waves + 1):
        if not (jobs := {job: one for one in contests for job in one.next_jobs()}):
            return
        # Processes that hold an accelerator are reused from wave to wave. They are replaced once,
        # to confirm any difference that is still in doubt.
        are_new = number == WAVES_TO_CONFIRM and any(job.is_on_a_device for job in jobs)
        wave.renew(are_new, on_devices=all(job.is_on_a_device for job in jobs))
        title, is_in_time = (
            f"Wave {number} of at most {rules.max_waves}",
            partial(_is_before, end_s),
        )
        with (
            closing(CaseProgress(title, len(jobs), shown)) as progress,
            closing(wave.measure_each([*jobs], is_in_time)) as ended,
        ):
            for job, measurements, _ in ended:
                jobs[job].add(wave.id, job, measurements)
                progress.advance()
        end_s = min(end_s, time.monotonic() + rules.budget_s)


def _is_before(end_s: float, _: Job) -> bool:
    return time.monotonic() < end_s


def by_case(cases: list[Case], only: Sequence[str]) -> list[list[Case]]:
    """Group the variants and modes of each case, keeping only the cases named in `only`, if any.

    The first entry of each group, the first variant in the first mode, is the reference.
    """
    groups = defaultdict(list)
    for case in cases:
        groups[case.file, case.config_id, case.grad_input].append(case)
    shared = {case.shared_name for case in cases} & {*only}
    named = among(cases, [name for name in only if name not in shared]) if {*only} - shared else []
    wanted = shared | {case.shared_name for case in named}
    return [own for own in groups.values() if not only or own[0].shared_name in wanted]
