"""Finds the problems that keep a run from being all clear, other than its cases' verdicts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from packaging.utils import canonicalize_name

from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Urgency, Verdict
from opbench_tasks.base.wording import count
from opbench_tasks.compare.comparison import first_call_in_words
from opbench_tasks.store.layout import is_ours
from opbench_tasks.store.records import CoverageGap, Plan, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import PoolRun, Role

_STALE_AFTER_NIGHTS = 3
_RUNS_SEARCHED = 100
_MOST_NAMED = 5


def coverage_gaps(
    store: Store,
    plan: Plan,
    pool_runs: list[PoolRun],
    problems: Mapping[int, str],
    ledger: Ledger,
    unreadable: list[str],
) -> list[CoverageGap]:
    """List a run's gaps. The ledger is from before the run, and `unreadable` is reported apart."""
    gaps = [gap for pool_run in pool_runs for gap in pool_run.gaps]
    gaps += _failing_baselines(pool_runs)
    gaps += _slower_first_calls(pool_runs)
    for pool_run in pool_runs if plan.unattended else ():
        # A stale torch is reported even if the rest of the build has changed. Another package is
        # reported only if the whole build is unchanged.
        if "torch" in pool_run.plan.follows or ledger.unchanged_in(pool_run):
            gaps += _stale_index(store, pool_run.plan, ledger.runs)
    gaps += [
        CoverageGap(what="a file in decisions/ is skipped", why=w) for w in ledger.decisions.skipped
    ]
    # A file that opbench did not write is harmless, but a damaged one may have held results.
    damaged = (why for key, why in store.skipped.items() if is_ours(key) or "/" not in key)
    what = "a file of the store is skipped"
    gaps += [CoverageGap(what=what, why=why) for why in damaged if why not in unreadable]
    for number, why in problems.items():
        if not plan.shards[number].batches:
            what = "a pool was not asked for cases of its own"
            gaps.append(CoverageGap(what=what, why=why, urgency=Urgency.KNOWN))
    operators = {case.op for case in plan.cases()}
    if plan.unmet and not (operators and operators >= {*plan.selection.operators}):
        what = "no pool declares all that was asked for"
        gaps.append(CoverageGap(what=what, why=plan.unmet, urgency=Urgency.ACT))
    return list(dict.fromkeys(gaps))


def _failing_baselines(pool_runs: list[PoolRun]) -> Iterator[CoverageGap]:
    failed = defaultdict(list)
    for one in (
        one for run in pool_runs for own in run.comparisons.values() for one in own.values()
    ):
        if one.row.verdict == Verdict.BASELINE_FAILED:
            failed[str(one.baseline), one.role == Role.ANCHOR].append(one.row)
    for (build, is_anchor), rows in failed.items():
        yield CoverageGap(
            what=f"{'the anchor' if is_anchor else 'a baseline'} failed {count(len(rows), 'case')}",
            why=f"{build}, as in {rows[0].case_name}: {rows[0].reason}",
            urgency=Urgency.KNOWN if is_anchor else Urgency.LOOK,
        )


def _slower_first_calls(pool_runs: list[PoolRun]) -> Iterator[CoverageGap]:
    every = (one for run in pool_runs for own in run.comparisons.values() for one in own.values())
    rows = {
        one.row.case_id: (one.row.case_name, first_call)
        for one in every
        if (first_call := one.row.slower_first_call) and one.role != Role.ANCHOR
    }
    if rows:
        named = [f"{name}: {first_call_in_words(result)}" for name, result in rows.values()]
        what = f"{count(len(rows), 'case')} with a much slower first call"
        yield CoverageGap(what=what, why=". ".join(named[:_MOST_NAMED]))


def _stale_index(store: Store, plan: Plan, runs: list[str]) -> Iterator[CoverageGap]:
    """Report a package index that has had no new version for some nights.

    An index that has retired a variant of torch goes on listing its last wheel.
    """
    names = ["torch"] if "torch" in plan.follows else plan.follows
    pins = [pin for pin in plan.target.pins if canonicalize_name(pin.partition("=")[0]) in names]
    nights = {_night(plan)}
    for run_id in reversed(runs[-_RUNS_SEARCHED:] if pins else []):
        with suppress(OpbenchError):  # An unreadable run is reported elsewhere.
            earlier = store.read_plan(run_id)
            target = earlier.lineups.get(plan.shards[0].pool, earlier).target
            if (earlier.schedule, target.name) != (plan.schedule, plan.target.name):
                continue
            if not {*pins} <= {*target.pins}:
                return
            nights.add(_night(earlier))
        if len(nights) > _STALE_AFTER_NIGHTS:
            versions = ", ".join(pin.partition(" ")[0] for pin in pins)
            yield CoverageGap(
                what=f"the index has brought nothing new for {_STALE_AFTER_NIGHTS} nights",
                why=f"target {plan.target.name!r} still gets {versions}: see whether its index is "
                "retired, or pin that version if it is meant",
                urgency=Urgency.ACT,
            )
            return


def _night(plan: Plan) -> str:
    return plan.run_id if plan.schedule else str(run_time(plan.run_id).date())
