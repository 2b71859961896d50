"""Installs and compares the builds that a search asks about, and keeps what it has learnt."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from opbench_probe.protocol import digest
from opbench_tasks.cause.search import Look
from opbench_tasks.cause.subject import Subject
from opbench_tasks.compare.estimate import Estimate
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.errors import OpbenchError
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.rounds import preparation
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.wave import open_wave
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.files import LocalFiles
from opbench_tasks.targets.builds import Build, describe
from opbench_tasks.targets.resolve import resolve
from opbench_tasks.track.alerts import shows
from opbench_tasks.wording import change_in_words

_ANY_TIME_PERCENT = 1e4  # When time is not the question, it must not ask for more waves.
_log = logging.getLogger("opbench")


class Glance(Trial):
    """Ends once the ratio is surely above `above`, or surely below `below`.

    Where the first is the smaller, every ratio is soon one or the other.
    """

    above = below = 1.0

    def _verdict(self, found: Estimate) -> tuple[str, str | None]:
        low, high = found.interval(0.95)
        if low > self.above or high < self.below:
            return "slower" if self.is_worse else "same", None
        return "inconclusive", f"too noisy after {self.result.waves} waves"

    @property
    def is_worse(self) -> bool:
        return (self.result.ratio or 1) > math.sqrt(self.above * self.below)


class _Journal(BaseModel):
    problems: dict[int, str] = {}  # By build: why it cannot be timed.
    looks: dict[str, Look] = {}


class Bench:
    """A search's judge. One that is made again after an interruption repeats no comparison."""

    def __init__(self, settings: Settings, subject: Subject, targets: Sequence[Target]) -> None:
        self._subject, self._targets, self._cache = subject, targets, settings.cache
        self._rules = settings.compare
        self._timing = replace(subject.thorough, inspect=subject.kind in ("wrong", "memory"))
        if subject.kind != "slower":
            self._rules = replace(self._rules, threshold_percent=_ANY_TIME_PERCENT, thresholds={})
        self.builds: dict[int, Build] = {}
        self._files = LocalFiles(settings.cache.home / "bisections", "cache")
        self._key = f"{digest(repr(subject), repr(self._rules), repr(targets))}.json"
        try:
            self._journal = _Journal.model_validate_json(self._files.read(self._key) or "")
            _log.info("Resuming, with %d comparisons made", len(self._journal.looks))
        except ValidationError:
            self._journal = _Journal()
        self.problems = self._journal.problems

    def works(self, build: int) -> bool:
        if build not in self.builds and build not in self.problems:
            try:
                self.builds[build] = self._try(self._targets[build])
            except (OpbenchError, ProbeFailure) as error:
                self._pass_over(build, str(error))
        return build in self.builds

    def glance(self, good: int, other: int, whole: float | None = None) -> Look | None:
        if self._subject.kind != "slower":
            return self.confirm(good, other)
        trial = Glance(self._subject.case, self._rules, 1)
        bound = 1 + trial.result.threshold_percent / 100
        trial.above, trial.below = math.sqrt(bound), bound
        if whole:
            whole = max(whole, bound)
            trial.above = min(bound, whole ** (1 / 3))
            trial.below = whole / trial.above
        look = self._look(good, other, trial)
        if look.row.ratio is None:
            self._pass_over(other, f"{look.row.verdict}: {look.row.reason}")
        return look if look.row.ratio else None

    def confirm(self, good: int, bad: int) -> Look:
        return self._look(good, bad, Trial(self._subject.case, self._rules, 1))

    def forget(self) -> None:
        self._files.delete([self._key])

    def _try(self, target: Target) -> Build:
        resolved, case = resolve(target), self._subject.case
        with self._cache.ready(resolved) as ready, open_wave([ready], self._timing) as wave:
            probe = wave.probes(1)[0]
            if self._subject.kind != "failing":
                probe.ask("prepare", **preparation(case, replace(self._timing, cuda_graphs=False)))
            return Build.of(resolved, describe(probe, ready))

    def _look(self, good: int, other: int, trial: Trial) -> Look:
        builds = self.builds[other], self.builds[good]
        question = (trial.above, trial.below) if isinstance(trial, Glance) else None
        key = digest(good, other, question, *(build.key for build in builds))
        if key not in self._journal.looks:
            with ExitStack() as stack:
                sides = [stack.enter_context(self._cache.ready(b.target)) for b in builds]
                settle([trial], sides, self._timing, self._rules, shown=False)
            glanced = isinstance(trial, Glance) and trial.is_worse
            bad = glanced or shows(self._subject.kind, trial.result)
            self._journal.looks[key] = Look(bad, trial.result)
            self._save()
        look = self._journal.looks[key]
        names = (self._targets[build].name for build in (other, good))
        _log.info("%s against %s: %s", *names, change_in_words(look.row))
        return look

    def _pass_over(self, build: int, why: str) -> None:
        _log.warning("Passing over %s: %s", self._targets[build].name, why)
        self.problems[build] = why
        self._save()

    def _save(self) -> None:
        self._files.write(self._key, self._journal.model_dump_json().encode())
