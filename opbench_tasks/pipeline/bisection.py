"""Bisects a night's alerts unattended, and adds each answer to its alert."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from opbench_tasks.base.deadline import DeadlineReached, until
from opbench_tasks.base.errors import OpbenchError, UsageError
from opbench_tasks.cause import ranges
from opbench_tasks.cause.bisect import bisect
from opbench_tasks.cause.subject import ends_of, of_alert
from opbench_tasks.report.assembly import read_report
from opbench_tasks.report.findings import RunReport
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.layout import BISECTIONS
from opbench_tasks.store.records import BisectAnswer, BisectVerdict, Decision
from opbench_tasks.store.store import Store
from opbench_tasks.track.alert_rows import by_weight
from opbench_tasks.track.deciding import record_bisections
from opbench_tasks.track.listing import find_alert

_log = logging.getLogger("opbench")


def bisect_alerts(
    settings: Settings, alert_ids: Sequence[str], budget_minutes: float | None
) -> list[str]:
    """Bisect the alerts, upload the answers for the parent to record, and return any failures."""
    end = datetime.now(UTC) + timedelta(minutes=budget_minutes or 60 * settings.deadline_hours)
    store, failures = Store(settings.store), []
    for alert_id in alert_ids:
        try:
            alert, _ = find_alert(store, alert_id)
            with until(end):
                targets = ranges.between(*ends_of(settings, alert))
            answers = bisect(settings, of_alert(settings, alert), targets, end)
            add_to_alert(store, alert_id, answers, BISECTIONS)
        except DeadlineReached:
            _log.warning("The time budget ran out before alert %s was bisected", alert_id)
            continue
        except OpbenchError as error:
            failures.append(f"alert {alert_id}: {error}")
            continue
        if datetime.now(UTC) < end and BisectVerdict.UNFINISHED in [a.verdict for a in answers]:
            raise KeyboardInterrupt
    return failures


def reports_with_new_answers(settings: Settings) -> list[RunReport]:
    """Record the bisections' answers, and return the latest report of each track with any."""
    store, tracks = Store(settings.store), set()
    for alert_id in record_bisections(store):
        with suppress(UsageError):  # The alert's run may have been voided since.
            tracks.add(find_alert(store, alert_id)[1].track)
    return [read_report(settings, store.finished_runs(track)[-1]) for track in sorted(tracks)]


def new_alerts_by_pool(report: RunReport) -> dict[str, list[str]]:
    """Assign each new alert, the largest first, to the pool that timed its largest change."""
    by_pool = defaultdict(list)
    for alert in by_weight(report.new_alerts):
        largest = alert.largest_first()[0]
        own = [finding for finding in report.findings if finding.case_id == largest.case_id]
        # A replay may have found the alert in an earlier run, whose cases this run lacks.
        for finding in sorted(own, key=lambda finding: finding.alert_id != alert.alert_id)[:1]:
            by_pool[finding.pool].append(alert.alert_id)
    return by_pool


def add_to_alert(
    store: Store, alert_id: str, answers: list[BisectAnswer], folder: str = "decisions"
) -> None:
    now = datetime.now(UTC)
    decision = Decision(kind="bisect", subject=alert_id, answers=answers, made_at=now)
    store.write_decision(decision, folder)
