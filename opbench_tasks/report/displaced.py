"""Makes a suspect of a case whose baseline, timed again, takes far longer than it did."""

import functools
from contextlib import suppress
from dataclasses import replace

from opbench_tasks.base.errors import DamagedFile, UsageError
from opbench_tasks.compare.metrics import Metric
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM
from opbench_tasks.store.store import Store
from opbench_tasks.track.evidence import Evidence
from opbench_tasks.track.pool_run import Result
from opbench_tasks.track.stored_times import EarlierTimes
from opbench_tasks.track.suspects import Suspect

_MOST_NAMED = 5


class DisplacedBaselines:
    def __init__(self, store: Store, run_id: str, earlier_runs: list[str]) -> None:
        self._store, self._run_id, self._earlier_runs = store, run_id, earlier_runs
        self._times = EarlierTimes(store)
        self._surroundings = functools.cache(self._read_surroundings)

    def suspect(self, result: Result, evidence: Evidence) -> Suspect | None:
        series = evidence.series
        one = evidence.comparisons.get(series.good) if series else None
        if not (series and one and len(one.row.wave_ids) >= WAVES_TO_CONFIRM):
            return None
        stored = self._times.of(series, result)
        if not stored or not (found := stored.displaced(one.row.metrics)):
            return None
        stored_us = stored.of(found.metric) or 1
        is_launch = found.metric == Metric.LAUNCH
        changed = self._changed_since(series.good_run, result)
        return replace(
            Suspect.first_seen(result, self._run_id),
            why=f"the baseline {'launches' if is_launch else 'runs'} as slowly, and {changed}",
            good_run=series.good_run,
            is_displaced=True,
            is_of_the_launch=is_launch,
            # It is settled when tonight's build takes what it would have taken then.
            before_us=stored_us * (found.ratio or 1),
            before_control_us=result.control_us and result.control_us / stored.control_ratio,
            ratio=(found.baseline_us or 1) / stored_us,
        )

    def _changed_since(self, run_id: str, result: Result) -> str:
        """What changes on every night, such as the id of a job, is named last."""
        before = max((run for run in self._earlier_runs if run < run_id), default=run_id)
        older, old, new = (
            self._surroundings(run, result.pool).get(result.case.case_id, {})
            for run in (before, run_id, self._run_id)
        )
        names = [name for name in {**new, **old} if old and old.get(name) != new.get(name)]
        names.sort(key=lambda name: bool(older) and older.get(name) != old.get(name))
        if not names:
            return "nothing is known to have changed"
        more = f", and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
        return f"what has changed is {', '.join(names[:_MOST_NAMED])}{more}"

    def _read_surroundings(self, run_id: str, pool: str) -> dict[str, dict[str, str]]:
        """Return, by case, those of the shard that has timed it."""
        found: dict[str, dict[str, str]] = {}
        with suppress(DamagedFile, UsageError):
            for shard in (s for s in self._store.read_plan(run_id).shards if s.pool == pool):
                record = self._store.read_shard_record(run_id, shard.number)
                by_file = {
                    file: record.surroundings | {"its benchmark file": content}
                    for file, content in (record.files.items() if record.surroundings else ())
                }
                found |= {
                    c.case_id: by_file.get(c.file, record.surroundings) for c in shard.cases()
                }
        return found
