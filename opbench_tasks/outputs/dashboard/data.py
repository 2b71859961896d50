"""What the page's script draws: each series with its recent times, the builds and the alerts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from opbench_tasks.base.document import Quoted
from opbench_tasks.base.wording import direction_and_mode
from opbench_tasks.report.findings import RunReport
from opbench_tasks.store.store import Store
from opbench_tasks.summary.alert_lines import alert_lines
from opbench_tasks.summary.html import html_item
from opbench_tasks.summary.render import plain
from opbench_tasks.track.alert_rows import AlertRow
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import EFFICIENCY_COLUMNS
from opbench_tasks.track.snapshots import read_past

_RUNS_SHOWN = 120
_NO_TIME = 99_999
_OF_THE_SERIES = ("case_name", "op", "device", "pool", "testbed", "threads", "inputs")
_OF_THE_VERDICT = ("verdict", "confirmed", "ratio", "ratio_low", "ratio_high", "baseline", "reason")
_IF_KNOWN = ("output_change", "memory_change", *EFFICIENCY_COLUMNS)
_OF_THE_ALERT = ("alert_id", "state", "opened_run", "closed_run")


def page_data(
    report: RunReport, store: Store, ledger: Ledger, alerts: Sequence[AlertRow]
) -> dict[str, Any]:
    runs = ledger.runs[-_RUNS_SHOWN:]
    shown = sorted((s for s in ledger.all_series() if s.run_id >= runs[0]), key=lambda s: s.run_id)
    times_us = np.full((len(shown), len(runs)), np.nan)
    builds: dict[str, dict[int, str]] = defaultdict(dict)  # By pool, and then by night.
    ids, columns = [series.series_id for series in shown], ["median_us", "pool", "build"]
    for night, table in read_past(store, ledger, runs, ids, columns):
        times_us[:, night] = table["median_us"].to_numpy()
        for row in table.group_by(["pool", "build"]).aggregate([]).drop_null().to_pylist():
            builds[row["pool"]][night] = plain(Quoted(row["build"]))

    # A time is kept as its distance from the series' least, in thousandths: few digits.
    least_us = np.fmin.reduce(times_us, axis=1, initial=1e12)
    steps = np.nan_to_num(1000 * np.log(times_us / least_us[:, None]), nan=_NO_TIME)
    rows = [
        {"id": series.series_id, "least_us": least, "steps": own, "run_id": series.run_id}
        | {"direction": direction_and_mode(series.direction, series.mode)}
        | {name: getattr(series, name) for name in (*_OF_THE_SERIES, "median_us")}
        for series, least, own in zip(
            shown, least_us, steps.round().astype(int).tolist(), strict=True
        )
    ]
    # Where a case has had several series, the last is the one that is meant.
    by_case = {(s.pool, s.case_id): row for s, row in zip(shown, rows, strict=True)}
    by_place = {(s.case_id, s.testbed, s.threads): s.series_id for s in shown}
    for shard in report.plan.shards:
        for number, case in ((n, case) for n, case in enumerate(shard.cases()) if case.variant):
            row = by_case.get((shard.pool, case.case_id), {})
            row |= {
                "variant": case.variant,
                "siblings": f"{shard.pool} {case.config_id} {case.mode}",
            }
            row["place"] = number
    for finding in report.findings:
        row = by_case.get((finding.pool, finding.case_id), {})
        row |= {name: getattr(finding, name) for name in _OF_THE_VERDICT}
        known = {name: getattr(finding, name) for name in _IF_KNOWN}
        row |= {n: float(f"{v:.3g}") if type(v) is float else v for n, v in known.items() if v}

    def alert_data(alert: AlertRow) -> dict[str, Any]:
        places = (case.place for case in alert.largest_first())
        return {name: getattr(alert, name) for name in _OF_THE_ALERT} | {
            "html": html_item(alert_lines(alert, report.settings)),
            "series": [by_place[place] for place in places if place in by_place],
        }

    return {
        "run_id": report.plan.run_id,
        "runs": runs,
        "no_time": _NO_TIME,
        "builds": builds,
        "series": rows,
        "alerts": [alert_data(alert) for alert in alerts],
    }
