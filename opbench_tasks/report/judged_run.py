"""Reads all that judging a run needs from the store, and judges it. Nothing is written."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.report.coverage_gaps import coverage_gaps
from opbench_tasks.report.expected import missing_cases
from opbench_tasks.report.findings import Finding
from opbench_tasks.report.history import EarlierResults
from opbench_tasks.report.judging import Judgement, judge_pool_run, unpaired_results
from opbench_tasks.report.surroundings import Surroundings
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import CoverageGap, Plan
from opbench_tasks.store.store import Store
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import PoolRun
from opbench_tasks.track.suspects import Suspect

_RUNS_READ = 120


@dataclass(frozen=True)
class JudgedRun:
    """What a run shows when it is set against the ledger as it was before the run."""

    plan: Plan
    pool_runs: list[PoolRun]  # Without their comparisons with the builds of void runs.
    judgements: Mapping[tuple[str, str], Judgement]  # By pool and case id.
    missing: Mapping[tuple[str, str], Finding]  # Likewise: the cases that should have been timed.
    shard_problems: Mapping[int, str]
    gaps: list[CoverageGap]
    unchanged: list[str]  # The builds that their pool also timed in its last run.
    unreadable: list[str]  # Why files of earlier runs could not be read.

    @property
    def suspects(self) -> list[Suspect]:
        return [one.suspect for one in self.judgements.values() if one.suspect]


def judge_run(
    settings: Settings,
    store: Store,
    plan: Plan,
    pool_runs: list[PoolRun],
    shard_problems: Mapping[int, str],
    ledger: Ledger,
) -> JudgedRun:
    """Judge a run. The ledger must be the one from before the run, and is left as it is."""
    pool_runs = [ledger.without_void_baselines(pool_run) for pool_run in pool_runs]
    unreadable = [*ledger.unreadable]
    unpaired = {one.series_id for own in pool_runs for _, one in unpaired_results(own, ledger)}
    earlier = _read_earlier_results(store, ledger, sorted(unpaired), unreadable)
    describe_changes = Surroundings(store, plan.run_id, ledger.runs).describe_changes
    return JudgedRun(
        plan=plan,
        pool_runs=pool_runs,
        judgements={
            (pool_run.pool, one.result.case.case_id): one
            for pool_run in pool_runs
            for one in judge_pool_run(settings, pool_run, ledger, earlier, describe_changes)
        },
        missing=missing_cases(store, plan, pool_runs, shard_problems, ledger, unreadable),
        shard_problems=shard_problems,
        gaps=coverage_gaps(store, plan, pool_runs, shard_problems, ledger, unreadable),
        unchanged=sorted({str(build) for own in pool_runs for build in ledger.unchanged_in(own)}),
        unreadable=unreadable,
    )


def _read_earlier_results(
    store: Store, ledger: Ledger, series_ids: list[str], unreadable: list[str]
) -> dict[str, EarlierResults]:
    """Read those series' times from the ledger files of the last runs."""
    runs, columns = ledger.runs[-_RUNS_READ:], ["median_us", "control_us"]
    values = np.full((len(series_ids), len(columns), len(runs)), np.nan, np.float32)
    for number, run_id in enumerate(runs if series_ids else ()):
        try:
            table = store.read_series(ledger.track, run_id, ["series_id", "run_id", *columns])
        except OpbenchError as error:
            unreadable.append(str(error))
            continue
        table = table.filter(pc.field("run_id") == run_id)
        rows = pc.index_in(pa.array(series_ids), value_set=table["series_id"].combine_chunks())
        values[:, :, number] = np.transpose([table[name].take(rows).to_numpy() for name in columns])
    run_ids = np.array(runs, str)
    return {key: EarlierResults(run_ids, *own) for key, own in zip(series_ids, values, strict=True)}
