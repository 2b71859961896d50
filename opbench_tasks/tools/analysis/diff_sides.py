"""Finds what the two words of `opbench diff` name."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from opbench_probe.base.choices import unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.verdicts import Status
from opbench_tasks.store.layout import RUN_ID_PATTERN
from opbench_tasks.store.store import Store
from opbench_tasks.tools.analysis.rows import parse_day
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.track.pool_run import Comparisons, Result, read_pool_runs
from opbench_tasks.trends.pairs import counted_runs, read_pairs

_MODES = ("eager", "jit", "compile")
_RUNS_OF_A_BUILD = 10  # Its last ones. Each case is taken from the latest that has it.


@dataclass(frozen=True)
class Timed:
    run_id: str
    track: str
    result: Result
    comparisons: Comparisons


@dataclass(frozen=True)
class Side:
    title: str
    timed: list[Timed]
    within_a_run: str | None = None  # "mode" or "testbed", if that is what it was chosen by.


def find_sides(
    store: Store, words: tuple[str, str], run_id: str | None, track: str | None, usual_track: str
) -> tuple[Side, Side]:
    """`usual_track` is taken where `track` is not given, and several have a run that fits."""
    store.latest_run()
    if track and track not in store.tracks():
        raise UsageError(unknown("track", track, store.tracks()))
    by_track = {name: counted_runs(store, name) for name in ([track] if track else store.tracks())}
    finder = _Finder(store, by_track, usual_track)
    if not any(re.fullmatch(rf"{RUN_ID_PATTERN}|\d{{4}}-\d\d-\d\d", word) for word in words):
        latest = run_id or finder.last_run("that counts", lambda _: True, or_none=True)
        timed = finder.timed_in(latest) if latest else []
        parts = [_part_of_a_run(word, timed) for word in words]
        if parts[0] and parts[1] and parts[0].within_a_run == parts[1].within_a_run:
            return parts[0], parts[1]
        for word, part in zip(words, parts, strict=True):
            if not part and (run_id or any(parts) or word in _MODES):
                names = {name for one in timed for name in _names(one.result)}
                raise UsageError(f"run {latest}: {unknown('mode, pool or testbed', word, names)}")
        if any(parts):
            raise UsageError("a mode is compared with a mode, and a testbed with a testbed")
    elif run_id:
        raise UsageError("--run chooses the run for two modes or testbeds, and these are none")
    return finder.side(words[0]), finder.side(words[1])


def _names(result: Result) -> list[str]:
    return [result.case.mode, result.testbed, result.pool]


def _part_of_a_run(word: str, timed: list[Timed]) -> Side | None:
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
            end = f"{parse_day('a date', word):%Y%m%d}~"
            return self._run(self.last_run(f"on or before {word}", lambda run_id: run_id < end))
        return self._build(word)

    def last_run(self, which: str, fits: Callable[[str], bool], or_none: bool = False) -> str:
        lasts = {t: max(filter(fits, runs), default="") for t, runs in self._by_track.items()}
        lasts = {track: run_id for track, run_id in lasts.items() if run_id}
        if self._usual_track in lasts or or_none:
            return lasts.get(self._usual_track) or max(lasts.values(), default="")
        if len(lasts) > 1:
            raise UsageError(f"choose one of these with --track: {', '.join(lasts)}")
        if not lasts:
            raise UsageError(f"{self._store.location} has no finished run {which}")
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
        """A build is named by the start of its id, or by any whole words of its title."""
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
            raise UsageError(f"{word!r} is no stored run, date, build, mode or testbed{lately}")
        if len({key for key, _, _ in found}) > 1:
            some = "; ".join(f"{build[2]} (run {max(runs[build])})" for build in found[-5:])
            raise UsageError(f"{word!r} fits {len(found)} builds, such as {some}. Name a run")
        own_runs = sorted({run_id for build in found for run_id in runs[build]})
        latest = {
            one.result.place: one
            for run_id in own_runs[-_RUNS_OF_A_BUILD:]
            for one in self.timed_in(run_id)
            if one.result.build.key == found[0][0]
        }
        return Side(found[0][2], list(latest.values()))
