"""Provides the reproducer script and the bug report for an alert."""

import logging
import re

from opbench_tasks.base.document import Quoted, Summary
from opbench_tasks.base.errors import OpbenchError, WorkError
from opbench_tasks.cause.explain import explain
from opbench_tasks.cause.subject import ends_of, of_alert
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.comparisons import read_comparison_rows
from opbench_tasks.store.store import Store
from opbench_tasks.summary.alert_lines import alert_facts
from opbench_tasks.summary.render import as_markdown
from opbench_tasks.track.listing import find_alert

_log = logging.getLogger("opbench")


def script_of(settings: Settings, alert_id: str) -> str:
    """Return the alert's stored reproducer script, or create one by running its builds here."""
    store = Store(settings.store)
    alert, _ = find_alert(store, alert_id)
    rows = read_comparison_rows(store, alert.opened_run, ["testbed", "script"])
    stored = {(row["case_id"], row["testbed"]): row["script"] for row in rows if row["script"]}
    for member in alert.first_members():
        if script := stored.get(member.place[:2]):
            _log.info("This script comes from the store: read it before you run it")
            return str(script)
    _log.info("No script is stored for this alert, so its builds are run here to create one")
    good, bad = (build.target for build in ends_of(settings, alert))
    inquiry = explain(settings, of_alert(settings, alert), good, bad, None).inquiry
    if not inquiry.script:
        raise WorkError(str(inquiry.script_note))
    return inquiry.script


def bug_report_of(settings: Settings, alert_id: str) -> str:
    _, alert = find_alert(Store(settings.store), alert_id)
    try:
        script = script_of(settings, alert_id)
    except OpbenchError as error:
        _log.warning("The report has no script: %s", error)
        script = None
    (_, title), *lines = alert_facts(alert, settings)
    machine = "Machine: ", Quoted(", ".join(alert.testbeds))
    return bug_report(Summary(title, [*lines, machine], [], []), script)


def bug_report(summary: Summary, script: str | None) -> str:
    if not script:
        return as_markdown(summary)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", script))])
    return f"{as_markdown(summary)}\n## To reproduce\n\n{fence}python\n{script}{fence}\n"
