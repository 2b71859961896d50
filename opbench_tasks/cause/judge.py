"""Installs and compares the builds that a bisection asks about, and saves each result."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from opbench_probe.base.protocol import digest
from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.cause.search import BisectStep
from opbench_tasks.cause.subject import Subject
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.stopping import QuickTrial, confirm
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.building import build_request
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.target import Target
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.files import LocalFiles
from opbench_tasks.summary.times import change_in_words
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.opening import open_target
from opbench_tasks.targets.resolve import resolve
from opbench_tasks.targets.trees import with_suite
from opbench_tasks.track.alerts import SIDE_EFFECTS, AlertKind, shows

# A threshold so wide that timing never asks for more waves, for bisecting other kinds of change.
_ANY_TIME_PERCENT = 1e4
_log = logging.getLogger("opbench")


class _Journal(BaseModel):
    problems: dict[int, str] = {}  # By build: why it cannot be timed.
    steps: dict[str, BisectStep] = {}


class BisectJudge:
    """Installs and compares builds for a `Search`.

    Results are saved in a journal, so a bisection that is run again after an interruption repeats
    no comparison.
    """

    def __init__(self, settings: Settings, subject: Subject, targets: Sequence[Target]) -> None:
        self._subject, self._targets, self._cache = subject, targets, settings.cache
        self._rules = subject.judged_by(settings.compare)
        self._timing = replace(subject.thorough, inspect=subject.kind in SIDE_EFFECTS)
        if subject.kind != AlertKind.SLOWER:
            self._rules = replace(self._rules, threshold_percent=_ANY_TIME_PERCENT, thresholds={})
        self.builds: dict[int, Build] = {}
        self._runnable: dict[int, Target] = {}
        self._files = LocalFiles(settings.cache.home / "bisections", "cache")
        self._key = f"{digest(repr(subject), repr(self._rules), repr(targets))}.json"
        try:
            self._journal = _Journal.model_validate_json(self._files.read(self._key) or "")
            _log.info("Resuming, with %d comparisons made", len(self._journal.steps))
        except ValidationError:
            self._journal = _Journal()
        self.problems = self._journal.problems

    def works(self, build: int) -> bool:
        if build not in self.builds and build not in self.problems:
            try:
                self.builds[build], self._runnable[build] = self._try(self._targets[build])
            except (OpbenchError, ProbeFailure) as error:
                self._pass_over(build, str(error))
        return build in self.builds

    def quick_trial(self, good: int, other: int, whole: float | None = None) -> BisectStep | None:
        if self._subject.kind != AlertKind.SLOWER:
            return self.confirm(good, other)
        bound = 1 + self._rules.threshold_for(self._subject.case) / 100
        rule = QuickTrial(math.sqrt(bound), bound)
        if whole:
            whole = max(whole, bound)
            above = min(bound, whole ** (1 / 3))
            rule = QuickTrial(above, whole / above)
        step = self._step(good, other, rule)
        if step.row.ratio is None:
            self._pass_over(other, f"{step.row.verdict}: {step.row.reason}")
        return step if step.row.ratio else None

    def confirm(self, good: int, bad: int) -> BisectStep:
        return self._step(good, bad, None)

    def forget(self) -> None:
        self._files.delete([self._key])

    def _try(self, target: Target) -> tuple[Build, Target]:
        files = self._subject.files
        with open_target(
            resolve(target, self._cache.downloads), self._cache, self._timing, files=files
        ) as opened:
            build = opened.build
            if self._subject.kind != AlertKind.FAILING:
                case, timing = self._subject.case, replace(self._timing, cuda_graphs=False)
                opened.wave.close()  # The current probe may have run the case's script to its end.
                opened.wave.probe(case.file).ask(build_request(case, timing))
            return build, opened.resolved

    def _step(self, good: int, other: int, quick: QuickTrial | None) -> BisectStep:
        builds = self.builds[other], self.builds[good]
        key = digest(good, other, repr(quick), *(build.key for build in builds))
        if key not in self._journal.steps:
            trial = Trial(self._subject.case, self._rules, 1, quick or confirm)
            with ExitStack() as stack:
                targets = self._runnable[other], self._runnable[good]
                sides = [stack.enter_context(self._cache.ready(target)) for target in targets]
                sides = [with_suite(side, self._subject.files) for side in sides]
                settle([trial], sides, self._timing, self._rules, shown=False)
            row = trial.result
            is_bad = bool(quick and quick.leans_slower(row)) or shows(self._subject.kind, row)
            self._journal.steps[key] = BisectStep(is_bad, row)
            self._save()
        step = self._journal.steps[key]
        names = (self._targets[build].name for build in (other, good))
        _log.info("%s against %s: %s", *names, change_in_words(step.row))
        return step

    def _pass_over(self, build: int, why: str) -> None:
        _log.warning("Passing over %s: %s", self._targets[build].name, why)
        self.problems[build] = why
        self._save()

    def _save(self) -> None:
        self._files.write(self._key, self._journal.model_dump_json().encode())
