"""The steps of `opbench check-gpu` that measure how long opbench itself takes, by stage."""

import importlib.resources
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from opbench_tasks.base.cases import Selection
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.base.verdicts import CHANGED, Verdict
from opbench_tasks.base.wording import count
from opbench_tasks.compare.contest import Contest
from opbench_tasks.compare.ranked import rows_of
from opbench_tasks.compare.ranking import by_case, hold_contests
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.stage_times import Seconds, counting_stages
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.keeping import keep_copy, with_copy
from opbench_tasks.targets.opening import open_target
from opbench_tasks.tools.doctor.checks import Check, fail_unless, warn_unless

OWN_CASES = str(importlib.resources.files("opbench_suite") / "_gpu_check.py")

Details = list[dict[str, Any]]

_STAGES = ("start", "load", "build", "blocks", "inspection")
# The seconds that each step should take on an H100. The last is for the whole tag `short`.
_RANK_S, _NIGHT_S, _COMPARE_S = 15, 30, 240
_COMPARED_CASES = 150
_FALSE_ALARMS = (*CHANGED, Verdict.CANDIDATE_FAILED, Verdict.BASELINE_FAILED)
_SEE_THE_REPORT = "the report has each result"
_SEE_THE_STAGES = "the report has the seconds of each stage"
_NIGHTS_CASES = """
import torch, opbench, night_library

@opbench.benchmark(name=["slowed", "steady", "small"], device={device!r})
def night(name, device):
    x = torch.rand(8 if name == "small" else 1 << 20, device=device)
    times = night_library.TIMES if name == "slowed" else 1
    return lambda: [x.neg() for _ in range(times)][0]
"""


class _TimeIsUp(Exception):
    pass


@dataclass
class _TimeSpent:
    stages: Seconds = field(default_factory=dict)
    total_s: float = 0

    def __str__(self) -> str:
        sides = (
            f"{side}: " + ", ".join(f"{stage} {own.get(stage, 0):.1f}" for stage in _STAGES)
            for side, own in sorted(self.stages.items())
            if side in ("candidate", "baseline")
        )
        return f"{self.total_s:.0f} s ({'; '.join(sides)})"


@contextmanager
def _counting(details: Details) -> Iterator[_TimeSpent]:
    started_s = time.monotonic()
    with counting_stages() as stages:
        spent = _TimeSpent(stages)
        try:
            yield spent
        finally:  # Record the stages even after a timeout, which is when they matter most.
            spent.total_s = time.monotonic() - started_s
            details.append({"seconds": spent.total_s, "seconds_by_side_and_stage": stages})


class SpeedChecks:
    """The targets are renamed, so that these steps start fresh interpreters as a command does."""

    def __init__(
        self, target: Target, device: str, timing: Timing, end_s: Callable[[], float]
    ) -> None:
        self._device, self._timing, self._end_s = device, timing, end_s
        self._candidate, self._baseline = (
            replace(target, name=name) for name in ("candidate", "baseline")
        )

    def rank(self, details: Details) -> list[Check]:
        """Rank variants that are each named after the verdict that they should get."""
        selection = Selection(operators=("ranked",), devices=(self._device,), suite=(OWN_CASES,))
        timing = replace(self._timing, l2_cache="flushed")
        with _counting(details) as spent, open_wave([self._candidate], timing) as wave:
            wave.launch([OWN_CASES])
            cases = by_case(discover(wave, selection).cases, only=())
            contests = [Contest(own, Rules(), must_agree=True) for own in cases]
            hold_contests(contests, wave, Rules(max_waves=4), shown=False)
        rows = [row for contest in contests for row in rows_of(contest, False, "it was not timed")]
        details += map(asdict, rows)
        wrong = [f"{row.variant} is {row.verdict}" for row in rows if row.verdict != row.variant]
        found = ", ".join(wrong) or f"{count(len(rows), 'variant')} ranked correctly"
        return [
            fail_unless(rows and not wrong, "rank", found, _SEE_THE_REPORT),
            warn_unless(spent.total_s <= _RANK_S, "rank's time", str(spent), _SEE_THE_STAGES),
        ]

    def second_night(self, details: Details) -> list[Check]:
        """Keep a copy of a build, slow one of its three cases down, and compare with the copy."""
        cache, timing = Cache(), self._timing
        with ExitStack() as stack:
            folder = stack.enter_context(scratch_folder("check"))
            library, files = Path(folder, "night_library.py"), [str(Path(folder, "night.py"))]
            Path(files[0]).write_text(_NIGHTS_CASES.format(device=self._device))
            library.write_text("TIMES = 1\n")
            with open_target(self._baseline, cache, timing, files=files) as first:
                keep_copy(first)
                kept = with_copy(first)
            stack.callback(cache.discard, kept.copy or "")
            library.write_text("TIMES = 2  # The slowdown.\n")
            with _counting(details) as spent:
                sides = [
                    stack.enter_context(open_target(target, cache, timing, files=files))
                    for target in (self._candidate, kept.as_target())
                ]
                cases = discover(sides[0].wave, Selection(suite=(*files,))).cases
                for side in sides:
                    side.wave.close()
                trials = [Trial(case, Rules(), len(cases)) for case in cases]
                settle(trials, [side.ready for side in sides], timing, self._rules(), shown=False)
        details += [asdict(trial.result) for trial in trials]
        changed = {
            t.case.params["name"]: t.result.verdict for t in trials if t.result.verdict in CHANGED
        }
        found = ", ".join(f"{t.case.params['name']} is {t.result.verdict}" for t in trials)
        return [
            fail_unless(
                changed == {"slowed": Verdict.SLOWER}, "second night", found, _SEE_THE_REPORT
            ),
            warn_unless(
                spent.total_s <= _NIGHT_S, "that night's time", str(spent), _SEE_THE_STAGES
            ),
        ]

    def compare(self, details: Details) -> list[Check]:
        """Compare the target with itself on a random sample of the tag `short`."""
        sides = [self._candidate, self._baseline]
        with _counting(details) as spent, open_wave(sides, self._timing) as wave:
            wave.launch()
            every = discover(wave, Selection(devices=(self._device,))).cases
            wave.close()
            cases = random.Random(0).sample(every, min(len(every), _COMPARED_CASES))
            trials = [Trial(case, Rules(), len(cases)) for case in cases]
            with suppress(_TimeIsUp):
                settle(trials, sides, self._timing, self._rules(), self._stop_if_late, shown=False)
        trials = [trial for trial in trials if trial.result.waves]
        details += [asdict(trial.result) for trial in trials]
        verdicts = Counter(trial.result.verdict for trial in trials)
        is_sound = verdicts[Verdict.SAME] and not any(
            verdicts[verdict] for verdict in _FALSE_ALARMS
        )
        # Extrapolate to all cases. Starting and loading take the same time for any number.
        once_s = max(own["start"] + own["load"] for own in spent.stages.values())
        total_s = once_s + (spent.total_s - once_s) * len(every) / len(trials)
        took = f"{spent}, or about {total_s:.0f} s for all {len(every)}"
        found = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
        return [
            fail_unless(is_sound, "compare", found, _SEE_THE_REPORT),
            warn_unless(total_s <= _COMPARE_S, "compare's time", took, _SEE_THE_STAGES),
        ]

    def _stop_if_late(self) -> None:
        if time.monotonic() > self._end_s():
            raise _TimeIsUp

    def _rules(self) -> Rules:
        return Rules(budget_s=max(1, (self._end_s() - time.monotonic()) / 2))
