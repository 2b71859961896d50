"""The steps of `opbench check-gpu` that test whether timing on an accelerator is correct."""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.base.verdicts import CHANGED, Status, Verdict
from opbench_tasks.base.wording import case_title, count
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.metrics import slower_on_the_device
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.cards import EXCLUSIVE, Card
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.spread import median_us
from opbench_tasks.measure.target import Target, private_copy
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import Wave, open_wave
from opbench_tasks.targets.commands import run_for
from opbench_tasks.tools.doctor.checks import Check, fail_unless, warn_unless
from opbench_tasks.tools.doctor.gpu_speed import OWN_CASES, SpeedChecks

_SHORTEST_US, _AGREEMENT = 20, 0.05
# The threshold is half of the slowdown that is planted in a kernel.
_RULES = Rules(threshold_percent=1.5, max_waves=8)
_REMEDY = "free the GPU and lock its clocks (nvidia-smi --lock-gpu-clocks), then check again"
_SAMPLED = 300  # The most cases of the suite that are tried, if the time allows.
_NAMED = 3  # How many failed cases the message names.
_PLANTED = {"kernel": "3% in the kernel", "launch": "20% in the launch"}

Step = Callable[[], list[Check]]


class GpuChecks:
    def __init__(self, target: Target, device: str, timing: Timing) -> None:
        self._target, self._device, self._timing = target, device, timing
        # What the current step has measured, and the monotonic time by which it should end.
        self.details: list[dict[str, Any]] = []
        self.end_s = float("inf")

    def steps(self) -> list[tuple[str, float, Step]]:
        """List each step's name, its expected seconds, and the function that runs it."""
        timers = {"profiler": "flushed", "do_bench_cudagraph": "warm"}
        timers = timers if self._device == "cuda" else {}
        speed = SpeedChecks(self._target, self._device, self._timing, lambda: self.end_s)
        return [
            *((name, 25, partial(self._agreement, name, l2)) for name, l2 in timers.items()),
            ("verdicts", 60, self._verdicts),
            ("device_assert", 15, partial(self._recovery, "device_assert")),
            ("out_of_memory", 15, partial(self._recovery, "out_of_memory")),
            ("rank", 30, partial(self._with_details, speed.rank)),
            ("second night", 90, partial(self._with_details, speed.second_night)),
            ("compare", 90, partial(self._with_details, speed.compare)),
            ("the suite", 100, self._sample),
        ]

    def _with_details(self, step: Callable[[list[dict[str, Any]]], list[Check]]) -> list[Check]:
        return step(self.details)

    @cached_property
    def _cases(self) -> list[Case]:
        return self._listed(OWN_CASES)

    def _listed(self, *suite: str) -> list[Case]:
        with open_wave([self._target], self._timing) as wave:
            return discover(wave, Selection(devices=(self._device,), suite=suite)).cases

    def _agreement(self, timer: str, l2_cache: Any) -> list[Check]:
        """Compare opbench's times with another timer's, with the same handling of the L2 cache."""
        self.details.append({timer: (theirs_us := other_timers_times_us(self._target, timer))})
        kernels = {case.params["name"]: case for case in self._cases if case.op == "kernel"}
        with open_wave([self._target], replace(self._timing, l2_cache=l2_cache)) as wave:
            found = {name: self._measure(wave, case) for name, case in kernels.items()}
        if failures := [f"{name}: {one.error}" for name, one in found.items() if one.error]:
            raise WorkError(failures[0].splitlines()[0])
        own_us = {name: median_us(one.samples_us or []) for name, one in found.items()}
        return [check_agreement(timer, own_us, theirs_us)]

    def _verdicts(self) -> list[Check]:
        """Check that planted slowdowns are found, and that unchanged cases raise no alarm."""
        cases = [case for case in self._cases if case.op.startswith(("kernel", "planted"))]
        rules = replace(_RULES, budget_s=min(_RULES.budget_s, (self.end_s - time.monotonic()) / 2))
        trials = [Trial(case, rules, len(cases)) for case in cases]
        planted = replace(self._target, env=self._target.env | {"PLANTED": "1"})
        try:
            settle(trials, [planted, self._target], replace(self._timing, inspect=False), rules)
        finally:
            self.details += [asdict(trial.result) for trial in trials]
        return check_verdicts([trial.result for trial in trials])

    def _recovery(self, op: str) -> list[Check]:
        """Check that a faulty case fails as expected, and that the next case still works."""
        by_op = {case.op: case for case in self._cases}
        with open_wave([self._target], self._timing) as wave:
            failed, after = (self._measure(wave, by_op[name]) for name in (op, "kernel"))
        expected = Status.SKIPPED if op == "out_of_memory" else Status.ERROR
        first_line = (failed.error or "").partition("\n")[0]
        found = f"{failed.status} ({first_line[:120]}), and the next case is {after.status}"
        is_right = failed.status in (expected, Status.CRASHED) and after.status == Status.OK
        return [fail_unless(is_right, op, found, "the report has both errors")]

    def _sample(self) -> list[Check]:
        """Run a fixed random sample of the suite, in which every second case has a huge shape."""
        cases = self._listed()
        random.Random(0).shuffle(cases)
        large = [
            case
            for case in cases
            if case.params.get("size", "medium") not in ("small", "medium", "large")
        ]
        others = [case for case in cases if case not in large]
        mixed = [case for pair in zip(large, others, strict=False) for case in pair] + others[
            len(large) :
        ]
        jobs = [Job(case, limits=True) for case in mixed[:_SAMPLED]]
        failed, statuses = [], Counter[str]()
        with (
            open_wave([self._target], replace(self._timing, processes=1, rounds=3)) as wave,
            closing(wave.measure_each(jobs, lambda _: time.monotonic() < self.end_s)) as ended,
        ):
            for job, [found], duration_s in ended:
                self._note(job.case, found, duration_s=round(duration_s, 2))
                statuses[found.status] += 1
                if found.status not in (Status.OK, Status.SKIPPED):
                    failed.append(case_title(vars(job.case)))
        tally = ", ".join(f"{number} {status}" for status, number in statuses.items())
        said = f"{tally}, of {count(len(cases), 'case')}"
        said += f": {', '.join(failed[:_NAMED])}" if failed else ""
        remedy = "the report has each error"
        return [fail_unless(statuses[Status.OK] and not failed, "the suite", said, remedy)]

    def _measure(self, wave: Wave, case: Case) -> Measurement:
        self._note(case, found := wave.measure(case, inspect=False)[0])
        return found

    def _note(self, case: Case, found: Measurement, **more: object) -> None:
        told = {name: value for name, value in asdict(found).items() if value is not None}
        self.details.append({"case": case_title(vars(case)), **told, **more})


def other_timers_times_us(target: Target, timer: str) -> dict[str, float]:
    """Time the check's kernels in the target with torch's profiler or with Triton's timer."""
    with private_copy() as code, scratch_folder("check") as folder:
        found = Path(folder, "times.json")
        command = [target.interpreter(), "-m", "opbench_suite._gpu_check", timer, str(found)]
        run_for(target, f"timing by {timer}", command, cwd=str(code))
        return dict(json.loads(found.read_text()))


def check_agreement(
    timer: str, own_us: Mapping[str, float], theirs_us: Mapping[str, float]
) -> Check:
    off = {op: own_us[op] / us - 1 for op, us in theirs_us.items() if us > _SHORTEST_US}
    found = ", ".join(f"{op} {share:+.1%}" for op, share in off.items()) or "no kernel over 20 µs"
    return fail_unless(off and max(map(abs, off.values())) <= _AGREEMENT, timer, found, _REMEDY)


def check_verdicts(rows: Sequence[Comparison]) -> list[Check]:
    verdicts = [row.verdict for row in rows if row.op == "kernel"]
    alarms, same = sum(verdict in CHANGED for verdict in verdicts), verdicts.count(Verdict.SAME)
    found = f"{alarms} false alarms and {same} same, of {len(verdicts)} cases"
    checks = [fail_unless(same and not alarms, "against itself", found, _REMEDY)]
    for row in (row for row in rows if row.op != "kernel"):
        part = row.op.removeprefix("planted_")
        is_found = slower_on_the_device(row.metrics) == [part]
        checks.append(fail_unless(is_found, _PLANTED[part], row.reason or row.verdict, _REMEDY))
    return checks


def check_card(card: Card) -> Check:
    why = "another process uses the GPU" if card.is_busy() else card.state().disturbance()
    why = why or (EXCLUSIVE if card.is_exclusive() else None)
    remedy = "see nvidia-smi: stop what runs there, and check its cooling and power"
    return warn_unless(not why, f"GPU {card.index}", why or "idle", remedy)
