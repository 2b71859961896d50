"""Starts scheduled runs, and makes sure that one that fails, dies or never starts is reported."""

import logging
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta

from opbench_probe.base.protocol import digest
from opbench_tasks.base.deadline import until
from opbench_tasks.base.errors import DamagedFile, OpbenchError, WorkError, in_words
from opbench_tasks.pipeline.finish import finish_run, record_failure
from opbench_tasks.pipeline.plan import empty_plan, plan_run, resume_run
from opbench_tasks.report.findings import RunReport
from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.parameters import with_parameters
from opbench_tasks.store.records import Plan, Timetable, new_run_id, run_time
from opbench_tasks.store.store import Store

_LOOK_BACK = timedelta(days=14)
# Schedulers differ on when to run a night whose time is skipped as summer time begins.
_CLOCK_CHANGE = timedelta(hours=1)
_GRACE = timedelta(minutes=10)  # This leaves time for a report that is being written.
_log = logging.getLogger("opbench")


def begin_run(
    settings: Settings,
    due: datetime,
    schedule: str | None,
    parameters: Mapping[str, object],
    workers: Mapping[str, int],
    publish: Callable[[RunReport], object],
) -> Plan:
    """Plan the run that is due. If a scheduler retries a night, resume its run."""
    empty = empty_plan(settings, due, schedule)
    try:
        settings = with_parameters(settings, schedule, parameters)
        empty = empty_plan(settings, due, schedule)
        if empty.stop_at and empty.stop_at < datetime.now(UTC):
            raise WorkError(_never_started(due, schedule))
        with until(empty.stop_at):
            begun = Store(settings.store, patient=True).has_shards(empty.run_id)
        if begun:
            return resume_run(settings, empty.run_id, patient=True)
        return plan_run(settings, empty.model_copy(update={"unattended": True}), workers)
    except Exception as error:
        publish(record_failure(settings, empty, in_words(error)))
        raise WorkError(in_words(error)) from error


def note_schedules(
    settings: Settings, store: Store, now: datetime, forget_others: bool = False
) -> dict[str, datetime]:
    """Record and return when each schedule was first seen. No run is expected before that."""
    keys = {name: digest(name, s.cron, s.timezone) for name, s in settings.schedules.items()}
    known = store.read_timetable()
    others = Timetable(since={}) if forget_others else known
    since = others.since | {key: known.since.get(key, now) for key in keys.values()}
    tracks = {keys[name]: s.track or settings.track for name, s in settings.schedules.items()}
    if (timetable := Timetable(since=since, tracks=others.tracks | tracks)) != known:
        store.write_timetable(timetable)
    return {name: since[key] for name, key in keys.items()}


def report_dead_runs(settings: Settings, now: datetime) -> Iterator[RunReport]:
    """Report, once, each run past its deadline that has no report, or that never began."""
    store = Store(settings.store)
    store.open_for_writing()
    run_ids = [run_id for run_id in store.run_ids() if run_time(run_id) > now - 3 * _LOOK_BACK]
    for run_id in run_ids:
        try:
            plan = None if store.read_outcome(run_id) else store.read_plan(run_id)
        except DamagedFile:
            if run_time(run_id) + timedelta(hours=settings.deadline_hours) + _GRACE < now:
                yield finish_run(settings, run_id, {})
            continue
        except OpbenchError as error:
            _log.warning("%s", error)
            continue
        if plan and plan.deadline and plan.deadline + _GRACE < now:
            problems = plan.problem_for_every_shard("the run died before its report")
            try:
                yield finish_run(settings, run_id, problems)
            except OpbenchError as error:
                yield record_failure(settings, plan, str(error))
    for name, since in note_schedules(settings, store, now).items():
        own = with_parameters(settings, name, {})
        for due in settings.schedules[name].times_after(max(since, now - _LOOK_BACK)):
            empty = empty_plan(own, due, name)
            assert empty.deadline
            if empty.deadline + _GRACE + _CLOCK_CHANGE > now:
                break
            if not {empty.run_id, *_shifted(due, name)} & set(run_ids):
                yield record_failure(own, empty, _never_started(due, name))


def _shifted(due: datetime, schedule: str) -> list[str]:
    """Return the other ids that the run may have if the clocks have just gone forward."""
    utc = due.astimezone(UTC)
    if (utc - timedelta(minutes=1)).astimezone(due.tzinfo).utcoffset() == due.utcoffset():
        return []
    return [new_run_id(utc + timedelta(minutes=n), schedule) for n in range(60)]


def _never_started(due: datetime, schedule: str | None) -> str:
    what = f"the schedule {schedule}" if schedule else "the run"
    when = f"{due.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return f"{what} was due at {when}, and had not started by its deadline"
