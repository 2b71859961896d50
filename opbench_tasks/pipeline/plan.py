"""Plans a run and records the plan."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from opbench_tasks.base.deadline import until
from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.discovery.discover import Discovery, declarations, discover
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.measure.target import Target
from opbench_tasks.pipeline.earlier_runs import (
    cases_of_broken_files,
    recent_cases,
    recent_durations_s,
)
from opbench_tasks.pipeline.scouting import pools_to_ask, with_scouts
from opbench_tasks.pipeline.sharding import make_shards
from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.trust import trust_what_was_planned
from opbench_tasks.store.records import Plan, RunTargets, new_run_id
from opbench_tasks.store.store import Store
from opbench_tasks.targets.opening import OpenTarget, open_target
from opbench_tasks.targets.resolve import followed, resolve
from opbench_tasks.targets.trees import from_merge_base

_FOR_THE_REPORT = timedelta(minutes=5)


def plan_run(
    settings: Settings, empty: Plan | None = None, workers: Mapping[str, int] | None = None
) -> Plan:
    """Plan a run and store the plan. A run on pools passes `workers`, as for `make_shards`."""
    with planning(settings, empty, workers) as (plan, _), until(plan.stop_at):
        Store(settings.store, patient=workers is not None).start_run(plan)
    return plan


@contextmanager
def planning(
    settings: Settings, empty: Plan | None = None, workers: Mapping[str, int] | None = None
) -> Iterator[tuple[Plan, OpenTarget]]:
    """Yield a plan that is not yet stored, and the open target that listed its cases.

    An unwritable store or an unknown name fails here, before anything is timed. A run on pools is
    unattended, so it waits for S3 to come back instead.
    """
    empty = empty or empty_plan(settings, datetime.now(UTC))
    named, on_pools = _named(settings), workers is not None
    with ExitStack() as stack:
        with until(empty.stop_at):
            store = Store(settings.store, patient=on_pools)
            store.open_for_writing()
            files = [file for file in suite_files(settings.selection) if Path(file).is_absolute()]
            follows, target = (
                followed(named["target"]),
                resolve(named.pop("target"), settings.cache.downloads),
            )
            others = {role: _resolved_if_possible(settings, one) for role, one in named.items()}
            with reserve(settings.timing):
                opening = open_target(target, settings.cache, settings.timing, False, files)
                opened = stack.enter_context(opening)
                found, declared, asked = _discover(settings, store, opened, on_pools)
            targets = RunTargets(target=opened.resolved, follows=follows, **others)
            trust_what_was_planned(
                settings, targets.targets(), [*files, *(c.file for c in found.cases)]
            )
            own = [name for name, pool in settings.pools.items() if pool.targets and on_pools]
            lineups = {pool: _targets_of_pool(settings, pool, targets) for pool in own}
            cases = found.cases + cases_of_broken_files(settings, store, found.broken_files)
            shards = make_shards(cases, settings.pools, recent_durations_s(store), workers)
        shards, scouts = (
            with_scouts(shards, asked, bool(files), settings.pools) if on_pools else (shards, [])
        )
        filled = {"broken_files": found.broken_files, "shards": shards, "lineups": lineups}
        scouting = {"files": files, "declared": declared, "scouts": scouts, "unmet": found.unmet}
        size = sum(len(batch.cases) for shard in shards for batch in shard.batches)
        yield empty.model_copy(update={**dict(targets), **filled, **scouting, "size": size}), opened


def _discover(
    settings: Settings, store: Store, opened: OpenTarget, on_pools: bool
) -> tuple[Discovery, str, list[str]]:
    """Return the cases, the digest of what the files declare, and the pools that may add more."""
    files, declared, asked = list(opened.files), "", list[str]()
    if not on_pools:
        # Survey the build before any case is made, since `skip_absent_devices` reuses this probe.
        _ = opened.code
    else:
        declared, devices = declarations(opened.wave, files) if files else ("", set())
        asked = pools_to_ask(files, devices, settings.pools, settings.selection)
    found = discover(opened.wave, settings.selection, lambda: recent_cases(store), bool(asked))
    return found, declared, asked


def empty_plan(settings: Settings, due: datetime, schedule: str | None = None) -> Plan:
    """Begin a plan. Its deadline counts from when it was due, so late nights cannot pile up."""
    return Plan(
        run_id=new_run_id(due, schedule),
        started_at=datetime.now(UTC),
        track=settings.track,
        selection=settings.selection,
        broken_files=[],
        shards=[],
        schedule=schedule,
        paired=settings.baseline != "none",
    ).model_copy(update=_time_limits(settings, due))


def resume_run(settings: Settings, run_id: str, patient: bool = False) -> Plan:
    """Give a run a new deadline, so that its shards can time the cases that are not stored."""
    limits = _time_limits(settings, datetime.now(UTC))
    with until(limits["stop_at"]):
        store = Store(settings.store, patient)
        plan = store.read_plan(run_id).model_copy(update=limits)
        if plan.imported:
            raise UsageError(f"run {run_id} was imported, and has nothing to resume")
        if plan.failure:
            raise UsageError(f"run {run_id} planned no case, so start a new one: {plan.failure}")
        store.open_for_writing()
        store.start_run(plan)
    return plan


def _time_limits(settings: Settings, start: datetime) -> dict[str, datetime]:
    span = timedelta(hours=settings.deadline_hours)
    deadline = start.astimezone(UTC) + span
    return {"stop_at": deadline - min(_FOR_THE_REPORT, span / 4), "deadline": deadline}


def _names(settings: Settings) -> dict[str, str]:
    names = {role: getattr(settings, role) for role in ("baseline", "anchor")}
    given = {role: name for role, name in names.items() if name not in (None, "none")}
    return {"target": settings.target or "current"} | given


def _named(settings: Settings) -> dict[str, Target]:
    named = {role: settings.target_named(name) for role, name in _names(settings).items()}
    if "baseline" in named:
        named["baseline"] = from_merge_base(named["baseline"], named["target"])
    return named


def _targets_of_pool(settings: Settings, pool: str, common: RunTargets) -> RunTargets:
    """Resolve a pool's own targets. They need not exist here, and fail only their own pool."""
    own = {
        role: settings.target_named(name, pool)
        for role, name in _names(settings).items()
        if name in settings.pools[pool].targets
    }
    resolved = {
        role: _resolved_if_possible(settings, t) if t.is_installed_by_us else t
        for role, t in own.items()
    }
    follows = followed(own["target"]) if "target" in own else common.follows
    return common.model_copy(update={**resolved, "follows": follows})


def _resolved_if_possible(settings: Settings, target: Target) -> Target:
    """Resolve the target. If its index is down, return it unresolved, so that the run goes on."""
    try:
        return resolve(target, settings.cache.downloads)
    except WorkError as error:
        logging.getLogger("opbench").warning("%s", error)
        return target
