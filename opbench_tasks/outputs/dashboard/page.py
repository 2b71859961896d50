"""Puts the page together. It is one file, so it is replaced at once and can be sent by mail."""

import base64
import gzip
import hashlib
import json
from importlib.resources import files
from pathlib import Path

from opbench_tasks.outputs.dashboard.data import page_data
from opbench_tasks.report.findings import RunReport
from opbench_tasks.store.files import LocalFiles
from opbench_tasks.store.store import Store
from opbench_tasks.summary.headline import headline_of
from opbench_tasks.summary.html import TEMPLATES
from opbench_tasks.summary.run import background, summarise
from opbench_tasks.track.alert_rows import alert_rows, by_weight
from opbench_tasks.track.snapshots import read_ledger

_MOST_ROWS = 100  # Of a section. The table of cases has them all.
_SCRIPTS = ("drawing.js", "chart.js", "variants.js", "views.js", "main.js")


def store_dashboard(report: RunReport) -> None:
    """Store the page, unless the track has a later run: one may end days after it began."""
    store, plan = Store(report.settings.store), report.plan
    if plan.run_id >= max(store.finished_runs(plan.track), default=""):
        store.write_site(plan.track, _page(report, store))


def write_dashboard(report: RunReport, folder: Path) -> Path:
    page = _page(report, Store(report.settings.store))
    LocalFiles(folder, "folder", drafts=".").write("index.html", page.encode())
    return folder / "index.html"


def _page(report: RunReport, store: Store) -> str:
    ledger = read_ledger(store, report.plan.track, before=f"{report.plan.run_id}+")
    data = page_data(report, store, ledger, by_weight(alert_rows(ledger)))
    packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), compresslevel=5)
    summary, script = summarise(report, _MOST_ROWS), "\n".join(map(_asset, _SCRIPTS))
    return TEMPLATES.get_template("outputs/dashboard/assets/page.html").render(
        track=report.plan.track,
        summary=summary,
        headline=None if report.plan.imported else headline_of(report),
        background=background(report, _MOST_ROWS),
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=base64.b64encode(packed).decode(),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
