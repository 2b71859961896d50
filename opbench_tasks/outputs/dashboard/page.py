"""Puts the page together. It is one file, so it is replaced at once and can be sent by mail."""

import base64
import gzip
import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from opbench_tasks.outputs.dashboard.data import page_data
from opbench_tasks.report.assembly import read_report
from opbench_tasks.report.findings import RunReport
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.files import LocalFiles
from opbench_tasks.store.store import Store
from opbench_tasks.summary.headline import Headline, headline_of
from opbench_tasks.summary.html import TEMPLATES
from opbench_tasks.summary.run import background, summarise
from opbench_tasks.track.alert_rows import AlertRow, alert_rows, by_weight
from opbench_tasks.track.decisions import AlertState
from opbench_tasks.track.snapshots import read_ledger
from opbench_tasks.trends.recent import read_recent

_MOST_ROWS = 100  # In a section of "This run". The table of cases has them all.
_SCRIPTS = (
    *("theme", "drawing", "verdicts", "chart", "variants", "devices", "overview", "search"),
    *("cases", "map", "panel", "main"),
)


def store_dashboard(report: RunReport) -> None:
    """Store the page, unless a later run of the track has finished before this one."""
    store, plan = Store(report.settings.store), report.plan
    if plan.run_id >= max(store.finished_runs(plan.track), default=""):
        store.write_site(plan.track, _page(report, store))


def renew_dashboard(settings: Settings, track: str) -> None:
    """Store the page of the track's last run again, with what has been decided since."""
    store = Store(settings.store)
    last = max(store.finished_runs(track), default="")
    for run_id in reversed([run_id for run_id in store.run_ids() if run_id >= last]):
        if (outcome := store.read_outcome(run_id)) and outcome.track == track:
            return store_dashboard(read_report(settings, run_id, outcome.failure))
    return None


def write_dashboard(report: RunReport, folder: Path) -> Path:
    page = _page(report, Store(report.settings.store))
    LocalFiles(folder, "folder", drafts=".").write("index.html", page.encode())
    return folder / "index.html"


def _page(report: RunReport, store: Store) -> str:
    """A summary shows the alerts as they were after its run. The page shows their present state."""
    plan = report.plan
    ledger = read_ledger(store, plan.track, before=f"{plan.run_id}+")
    ledger_is_current = plan.run_id in ledger.runs or report.void or plan.failure
    alerts = alert_rows(ledger) if ledger_is_current else report.alerts
    report = _with_present_alerts(report, alerts)
    if plan.failure:
        report = replace(report, recent=read_recent(store, ledger, report.settings.compare, None))
    data = page_data(report, store, ledger, by_weight(alerts))
    packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), compresslevel=5)
    summary, script = summarise(report, _MOST_ROWS), "\n".join(_asset(f"{n}.js") for n in _SCRIPTS)
    return TEMPLATES.get_template("outputs/dashboard/assets/page.html").render(
        track=report.plan.track,
        summary=summary,
        headline=_headline(report),
        background=background(report, _MOST_ROWS),
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=base64.b64encode(packed).decode(),
    )


def _with_present_alerts(report: RunReport, alerts: Sequence[AlertRow]) -> RunReport:
    watched = (alert for alert in alerts if alert.state in (AlertState.OPEN, AlertState.MUTED))
    case_ids = {case.case_id for alert in watched for case in alert.cases}
    return replace(
        report,
        alerts=[alert for alert in alerts if alert.closed_run in (None, report.plan.run_id)],
        findings=[
            replace(f, alerted_ratio=None) if f.alerted_ratio and f.case_id not in case_ids else f
            for f in report.findings
        ],
    )


def _headline(report: RunReport) -> Headline | None:
    """The findings of a void run are left out of its headline."""
    if report.void:
        return headline_of(replace(report, findings=[], gaps=[], shard_problems={}, restarts=()))
    return None if report.plan.imported else headline_of(report)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
