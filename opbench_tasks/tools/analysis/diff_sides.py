"""Finds the results that each of the two arguments of `opbench diff` refers to."""

import re
from collections import defaultdict
from dataclasses import dataclass

from opbench_probe.base.choices import MODES, unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.verdicts import Status
from opbench_tasks.store.layout import RUN_ID_PATTERN
from opbench_tasks.store.store import Store
from opbench_tasks.summary.times import Row, Times, times_of
from opbench_tasks.tools.analysis.rows import parse_day
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.track.pool_run import Comparisons, Result, read_pool_runs
from opbench_tasks.trends.pairs import counted_runs, read_pairs

# Only a build's last runs are read. Each case is taken from the latest run that has it.
_RUNS_OF_A_BUILD = 10


@dataclass(frozen=True)
class Timed:
    """One case's result in one run, with the comparisons that the run made for it."""

    run_id: str
    track: str
    result: Result
    comparisons: Comparisons

    @property
    def time_columns(self) -> Row:
        """The columns of its result from which `summary.times` takes its times."""
        result = self.result
        own = {"device": result.case.device, "median_us": result.median_us}
        return result.efficiency_columns | own

    @property
    def times(self) -> Times:
        """Only a case that has been timed has these."""
        times = times_of(self.time_columns)
        assert times
        return times


@dataclass(frozen=True)
class Side:
    """The results on one side of a diff."""

    title: str
    timed: list[Timed]
    within_a_run: str | None = None  # "mode" or "testbed", if both sides are parts of one run.


def find_sides(
    store: Store, words: tuple[str, str], run_id: str | None, track: str | None, usual_track: str
) -> tuple[Side, Side]:
    """Return the sides that the two `words` name.

    If no `track` is given and several tracks have a matching run, `usual_track` is preferred.
    """
    store.latest_run()
    if track and track not in store.tracks():
        raise UsageError(unknown("track", track, store.tracks()))
    by_track = {name: counted_runs(store, name) for name in ([track] if track else store.tracks())}
    finder = _Finder(store, by_track, usual_track)
    if not any(re.fullmatch(rf"{RUN_ID_PATTERN}|\d{{4}}-\d\d-\d\d", word) for word in words):
        latest = run_id or finder.latest_run()
        timed = finder.timed_in(latest) if latest else []
        parts = [_part_of_a_run(word, timed) for word in words]
        if parts[0] and parts[1] and parts[0].within_a_run == parts[1].within_a_run:
            return parts[0], parts[1]
        for word, part in zip(words, parts, strict=True):
            if not part and (run_id or any(parts) or word in MODES):
                names = {name for one in timed for name in _names(one.result)}
                raise UsageError(f"run {latest}: {unknown('mode, pool or testbed', word, names)}")
        if any(parts):
            raise UsageError(
                "a mode cannot be compared with a testbed: give two modes or two testbeds"
            )
    elif run_id:
        raise UsageError("--run applies only when comparing modes or testbeds")
    return finder.side(words[0]), finder.side(words[1])


def _names(result: Result) -> list[str]:
    return [result.case.mode, result.testbed, result.pool]


def _part_of_a_run(word: str, timed: list[Timed]) -> Side | None:
    """Return the results whose mode, testbed or pool is `word`, if there are any."""
    for number, kind in enumerate(["mode", "testbed", "testbed"]):
        if own := [one for one in timed if _names(one.result)[number] == word]:
            return Side(f"{word}, in run {own[0].run_id}", own, kind)
    return None


class _Finder:
    def __init__(self, store: Store, by_track: dict[str, list[str]], usual_track: str) -> None:
        self._store, self._by_track, self._usual_track = store, by_track, usual_track

    def side(self, word: str) -> Side:
        if re.fullmatch(RUN_ID_PATTERN, word):
            return self._run(word)
        if re.fullmatch(r"\d{4}-\d\d-\d\d", word):
            return self._run(self._last_run_until(word))
        return self._build(word)

    def latest_run(self) -> str | None:
        """Return the last run of the usual track or, if that has none, of any track."""
        every_run = [run_id for runs in self._by_track.values() for run_id in runs]
        return max(self._by_track.get(self._usual_track) or every_run, default=None)

    def _last_run_until(self, day: str) -> str:
        end = f"{parse_day('a date', day):%Y%m%d}~"
        lasts = {
            track: max(earlier)
            for track, runs in self._by_track.items()
            if (earlier := [run_id for run_id in runs if run_id < end])
        }
        if self._usual_track in lasts:
            return lasts[self._usual_track]
        if len(lasts) > 1:
            raise UsageError(
                f"several tracks have a run by {day}. Choose one with --track: {', '.join(lasts)}"
            )
        if not lasts:
            raise UsageError(f"{self._store.location} has no finished run on or before {day}")
        return max(lasts.values())

    def timed_in(self, run_id: str) -> list[Timed]:
        plan = self._store.read_plan(run_id)
        return [
            Timed(run_id, plan.track, result, pool_run.sound_comparisons(case_id))
            for pool_run in read_pool_runs(self._store, plan)
            for case_id, result in pool_run.results.items()
            if result.status != Status.SKIPPED
        ]

    def _run(self, run_id: str) -> Side:
        if not (timed := self.timed_in(run_id)):
            raise UsageError(f"run {run_id} has timed nothing")
        builds = "; ".join(sorted({str(one.result.build) for one in timed}))
        is_void = run_id in Decisions(*self._store.read_decisions()).void
        return Side(f"{'the void ' if is_void else ''}run {run_id}, {builds}", timed)

    def _build(self, word: str) -> Side:
        """Find a build by the start of its id, or by whole words of its title."""
        columns, runs = ["build_key", "build_id", "build", "run_id"], defaultdict(set)
        counted = [run_id for own in self._by_track.values() for run_id in own]
        for part in read_pairs(self._store, counted, columns):
            for row in part.group_by(columns).aggregate([]).to_pylist():
                runs[row["build_key"], row["build_id"], row["build"]].add(row["run_id"])
        is_hash = re.fullmatch("[0-9a-f]{7,}", word)
        words = rf"\b{word[:9]}" if is_hash else rf"(?<![\w.]){re.escape(word)}(?![\w.])"
        found = [b for b in runs if word in b[1:]] or [
            b for b in runs if re.search(words, b[2]) or (is_hash and b[1].startswith(word))
        ]
        if not found:
            titles = [title for _, _, title in sorted(runs, key=lambda build: max(runs[build]))]
            lately = f". The last builds are: {'; '.join(titles[-3:])}" if titles else ""
            raise UsageError(
                f"{word!r} matches no stored run, date, build, mode or testbed{lately}"
            )
        if len({key for key, _, _ in found}) > 1:
            some = "; ".join(f"{build[2]} (run {max(runs[build])})" for build in found[-5:])
            raise UsageError(f"{word!r} matches {len(found)} builds, such as {some}. Name a run")
        own_runs = sorted({run_id for build in found for run_id in runs[build]})
        latest = {
            one.result.place: one
            for run_id in own_runs[-_RUNS_OF_A_BUILD:]
            for one in self.timed_in(run_id)
            if one.result.build.key == found[0][0]
        }
        return Side(found[0][2], list(latest.values()))
