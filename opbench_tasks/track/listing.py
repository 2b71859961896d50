"""Finds a store's alerts, and gives each as the row that every output shows."""

import logging
from datetime import UTC, datetime
from typing import Any

from opbench_probe.choices import unknown
from opbench_tasks.errors import UsageError
from opbench_tasks.store.records import run_time
from opbench_tasks.store.store import Store
from opbench_tasks.track.alerts import Alert
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.snapshots import read_ledger
from opbench_tasks.wording import case_title, count, percent


def list_alerts(
    store: Store, track: str | None = None, between: tuple[str, str] = ("", "~")
) -> list[dict[str, Any]]:
    """A row per alert opened `between` two run ids, the newest first; by default of any track."""
    tracks = store.tracks()
    if not tracks:
        raise UsageError(f"the store {store.location} holds no finished run of opbench's own")
    if track and track not in tracks:
        raise UsageError(unknown("track", track, tracks))
    rows: list[dict[str, Any]] = []
    for name in [track] if track else tracks:
        ledger = read_ledger(store, name)
        rows += [row | {"track": name, **_dates(row)} for row in alert_rows(ledger)]
        for why in ledger.unreadable:
            logging.getLogger("opbench").warning("%s", why)
    rows = [row for row in rows if between[0] <= row["opened_run"] < between[1]]
    return sorted(rows, key=lambda row: row["opened_run"], reverse=True)


def _dates(row: dict[str, Any]) -> dict[str, datetime | None]:
    closed_at = run_time(row["closed_run"]) if row["closed_run"] else None
    return {"opened_at": run_time(row["opened_run"]), "closed_at": closed_at}


def find_alert(store: Store, alert_id: str) -> tuple[str, Alert]:
    """With its track."""
    store.latest_run()
    ledgers = {track: read_ledger(store, track) for track in store.tracks()}
    alerts = {a.alert_id: (track, a) for track, ledger in ledgers.items() for a in ledger.alerts}
    if alert_id not in alerts:
        raise UsageError(unknown("alert", alert_id, alerts))
    return alerts[alert_id]


def alert_rows(ledger: Ledger) -> list[dict[str, Any]]:
    return [alert_row(alert, ledger.decisions) for alert in ledger.alerts]


def alert_row(alert: Alert, decisions: Decisions) -> dict[str, Any]:
    state = decisions.state(alert.alert_id, bool(alert.closed_run), datetime.now(UTC).date())
    decision = {"accepted": decisions.accepted, "muted": decisions.muted}.get(state, {})
    notes = decisions.notes(alert.last_good_run or alert.opened_run, alert.opened_run)
    if said := decision.get(alert.alert_id):
        notes += [f"until {said.until}"] * bool(said.until) + [said.note] * bool(said.note)
    bisected = decisions.bisected.get(alert.alert_id)
    private = ("good", "explanation")
    return {
        "alert_id": alert.alert_id,
        "state": state,
        "kind": alert.kind,
        "title": _title(alert),
        "last_good": str(alert.last_good),
        "first_bad": str(alert.first_bad),
        "last_good_build_id": alert.last_good.build_id,
        "first_bad_build_id": alert.first_bad.build_id,
        "commit_ranges": alert.first_bad.commits_since(alert.last_good),
        "opened_run": alert.opened_run,
        "closed_run": alert.closed_run,
        "note": "; ".join(notes),
        "explanation": next((member.explanation for member in alert.explained_members()), []),
        "bisection": [answer.model_dump() for answer in bisected.answers] if bisected else [],
        "testbeds": sorted({member.testbed for member in alert.members}),
        "cases": [{k: v for k, v in vars(m).items() if k not in private} for m in alert.members],
    }


def _title(alert: Alert) -> str:
    members, first = alert.members, alert.members[0]
    cases, ops = len({m.case_id for m in members}), len({m.op for m in members})
    what = case_title(vars(first))
    if cases > 1:
        what = f"{cases} cases of {first.op if ops == 1 else count(ops, 'operator')}"
    if (testbeds := len({m.testbed for m in members})) > 1:
        what += f" on {testbeds} testbeds"
    if alert.kind != "slower":
        return f"{what}: {first.reason}".partition("\n")[0]
    if alert.shift:
        return f"{what}: each about {alert.shift} slower"
    ratios = sorted(member.ratio or 1 for member in members)
    return f"{what}: {' to '.join(dict.fromkeys(map(percent, (ratios[0], ratios[-1]))))}"
