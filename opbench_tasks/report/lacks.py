"""Finds what keeps a run from being all clear, apart from its cases' own verdicts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from packaging.utils import canonicalize_name

from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Urgency, Verdict
from opbench_tasks.base.wording import count
from opbench_tasks.store.records import Lack, Plan, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import PoolRun, Role

_STALE_AFTER_NIGHTS = 3
_RUNS_SEARCHED = 100


def lacks_of(
    store: Store, plan: Plan, pool_runs: list[PoolRun], ledger: Ledger, problems: Mapping[int, str]
) -> list[Lack]:
    """The ledger is as it was before this run."""
    lacks = [lack for pool_run in pool_runs for lack in pool_run.lacks]
    lacks += _failing_baselines(pool_runs)
    lacks += _stale_indexes(store, plan, ledger.runs)
    lacks += [Lack(what="a file in decisions/ is skipped", why=w) for w in ledger.decisions.skipped]
    for number, why in problems.items():
        if not plan.shards[number].batches:
            what = "a pool was not asked for cases of its own"
            lacks.append(Lack(what=what, why=why, urgency=Urgency.KNOWN))
    operators = {case.op for case in plan.cases()}
    if plan.unmet and not (operators and operators >= {*plan.selection.operators}):
        what = "no pool declares all that was asked for"
        lacks.append(Lack(what=what, why=plan.unmet, urgency=Urgency.ACT))
    return list(dict.fromkeys(lacks))


def _failing_baselines(pool_runs: list[PoolRun]) -> Iterator[Lack]:
    failed = defaultdict(list)
    for one in (
        one for run in pool_runs for own in run.comparisons.values() for one in own.values()
    ):
        if one.row.verdict == Verdict.BASELINE_FAILED:
            failed[str(one.baseline), one.role == Role.ANCHOR].append(one.row)
    for (build, is_anchor), rows in failed.items():
        yield Lack(
            what=f"{'the anchor' if is_anchor else 'a baseline'} failed {count(len(rows), 'case')}",
            why=f"{build}, as in {rows[0].case_name}: {rows[0].reason}",
            urgency=Urgency.KNOWN if is_anchor else Urgency.LOOK,
        )


def _stale_indexes(store: Store, plan: Plan, runs: list[str]) -> Iterator[Lack]:
    """An index that has retired a variant of torch goes on listing its last wheel."""
    for part in plan.by_pool() if plan.unattended else ():
        if not (pins := _followed_pins(part)):
            continue
        nights, pool = {_night(plan)}, part.shards[0].pool
        for run_id in reversed(runs[-_RUNS_SEARCHED:]):
            with suppress(OpbenchError):  # The ledger names a run that cannot be read.
                earlier = store.read_plan(run_id)
                targets = earlier.lineups.get(pool, earlier)
                if earlier.schedule != plan.schedule or targets.target.name != part.target.name:
                    continue
                if not {*pins} <= {*targets.target.pins}:
                    break
                nights.add(_night(earlier))
            if len(nights) > _STALE_AFTER_NIGHTS:
                versions = ", ".join(pin.partition(" ")[0] for pin in pins)
                yield Lack(
                    what=f"the index has brought nothing new for {_STALE_AFTER_NIGHTS} nights",
                    why=f"target {part.target.name!r} still gets {versions}: see whether its index "
                    "is retired, or pin that version if it is meant",
                    urgency=Urgency.ACT,
                )
                break


def _followed_pins(part: Plan) -> list[str]:
    """Return torch's pin if the target follows torch, since the rest may move on without it."""
    names = ["torch"] if "torch" in part.follows else part.follows
    return [pin for pin in part.target.pins if canonicalize_name(pin.partition("=")[0]) in names]


def _night(plan: Plan) -> str:
    return plan.run_id if plan.schedule else str(run_time(plan.run_id).date())
