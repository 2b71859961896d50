"""Times an alert's cases again, on the two builds that it names."""

import logging
from dataclasses import replace

from opbench_probe.choices import unknown
from opbench_tasks.compare.stage import Compared, compare_targets
from opbench_tasks.errors import UsageError
from opbench_tasks.settings import Settings
from opbench_tasks.store.store import Store
from opbench_tasks.track.snapshots import read_ledger

_MOST_CASES = 20  # The largest. A wide alert is shown as well by these, in a minute or two.


def reproduce(settings: Settings, alert_id: str) -> Compared:
    store = Store(settings.store)
    store.latest_run()
    alerts = {a.alert_id: a for track in store.tracks() for a in read_ledger(store, track).alerts}
    if alert_id not in alerts:
        raise UsageError(unknown("alert", alert_id, alerts))
    alert = alerts[alert_id]
    first = [member for member in alert.members if member.joined_run == alert.opened_run]
    members = sorted(first, key=lambda member: -(member.ratio or 1))[:_MOST_CASES]
    selection = replace(
        store.read_plan(alert.opened_run).selection,
        devices=tuple(sorted({member.device for member in members})),
    )
    good, bad = alert.last_good, alert.first_bad
    compared = compare_targets(
        good.target,
        bad.target,
        selection,
        replace(settings.timing, threads=min(member.threads for member in members)),
        settings.compare,
        settings.cache,
        only={member.case_id for member in members},
    )
    for was, now in (good, compared.baseline), (bad, compared.candidate):
        if was.build_id != now.build_id:
            logging.getLogger("opbench").warning("Where %s was, there is now %s", was, now)
    return compared
