"""Names what has changed between two runs outside the build: variables, files and the host."""

import functools
from contextlib import suppress

from opbench_tasks.base.errors import DamagedFile, UsageError
from opbench_tasks.store.store import Store
from opbench_tasks.track.pool_run import Result

_MOST_NAMED = 5


class Surroundings:
    def __init__(self, store: Store, run_id: str, earlier_runs: list[str]) -> None:
        self._store, self._run_id, self._earlier_runs = store, run_id, earlier_runs
        self._digests = functools.cache(self._read_digests)

    def describe_changes(self, run_id: str, result: Result) -> str:
        """Say what has changed for the result's case since that run.

        Whatever changes every night, such as the id of a job, is named last.
        """
        before = max((run for run in self._earlier_runs if run < run_id), default=run_id)
        older, old, new = (
            self._digests(run, result.pool).get(result.case.case_id, {})
            for run in (before, run_id, self._run_id)
        )
        names = [name for name in {**new, **old} if old and old.get(name) != new.get(name)]
        names.sort(key=lambda name: bool(older) and older.get(name) != old.get(name))
        if not names:
            return "nothing else is known to have changed"
        more = f", and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
        return f"what has changed is {', '.join(names[:_MOST_NAMED])}{more}"

    def _read_digests(self, run_id: str, pool: str) -> dict[str, dict[str, str]]:
        """Return, by case id, the digests that the case's shard recorded in that run."""
        found: dict[str, dict[str, str]] = {}
        with suppress(DamagedFile, UsageError):
            for shard in (s for s in self._store.read_plan(run_id).shards if s.pool == pool):
                record = self._store.read_shard_record(run_id, shard.number)
                digests, files = record.surroundings, record.files if record.surroundings else {}
                by_file = {
                    file: digests | {"its benchmark file": own} for file, own in files.items()
                }
                found |= {case.case_id: by_file.get(case.file, digests) for case in shard.cases()}
        return found
