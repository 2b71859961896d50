"""Finds a store's alerts."""

import logging

from opbench_probe.base.choices import unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.store.store import Store
from opbench_tasks.track.alert_rows import AlertRow, alert_row, alert_rows
from opbench_tasks.track.alerts import Alert
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.snapshots import read_ledger


def list_alerts(
    store: Store, track: str | None = None, between: tuple[str, str] = ("", "~")
) -> list[AlertRow]:
    """List the alerts opened `between` two run ids, newest first, on one track or on all."""
    tracks = store.tracks()
    if not tracks:
        raise UsageError(f"the store {store.location} holds no finished run that opbench timed")
    if track and track not in tracks:
        raise UsageError(unknown("track", track, tracks))
    rows, problems = [], []
    for name in [track] if track else tracks:
        ledger = read_ledger(store, name)
        rows += [row for row in alert_rows(ledger) if between[0] <= row.opened_run < between[1]]
        problems += ledger.decisions.skipped + ledger.unreadable
    for why in dict.fromkeys(problems):
        logging.getLogger("opbench").warning("%s", why)
    return sorted(rows, key=lambda row: row.opened_run, reverse=True)


def find_alert(store: Store, alert_id: str) -> tuple[Alert, AlertRow]:
    """Return the alert with that id, on whichever track it is, and its row."""
    alert, ledger = find_on_its_track(store, alert_id)
    return alert, alert_row(alert, ledger)


def find_on_its_track(store: Store, alert_id: str) -> tuple[Alert, Ledger]:
    store.latest_run()
    ledgers = [read_ledger(store, track) for track in store.tracks()]
    alerts = {alert.alert_id: (alert, ledger) for ledger in ledgers for alert in ledger.alerts}
    if alert_id not in alerts:
        raise UsageError(unknown("alert", alert_id, alerts))
    return alerts[alert_id]
