"""Times an alert's cases again, on the alert's last good and first bad builds."""

from dataclasses import replace

from opbench_tasks.cause.subject import ends_of
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.gate.two_targets import ComparisonReport, compare_targets
from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.trust import require_trusted
from opbench_tasks.store.store import Store
from opbench_tasks.track.listing import find_alert

# Only the largest changes are timed. They represent a wide alert well, and take a minute or two.
_MOST_CASES = 20


def reproduce(settings: Settings, alert_id: str) -> ComparisonReport:
    store = Store(settings.store)
    alert, _ = find_alert(store, alert_id)
    members = alert.first_members()[:_MOST_CASES]
    selection = replace(
        store.read_plan(alert.opened_run).selection,
        devices=tuple(sorted({member.device for member in members})),
    )
    good, bad = ends_of(settings, alert)
    require_trusted(settings, files=suite_files(selection))
    return compare_targets(
        good.as_target(),
        bad.as_target(),
        selection,
        replace(settings.timing, threads=min(member.threads for member in members)),
        settings.compare,
        settings.cache,
        only={member.case_id for member in members},
    )
