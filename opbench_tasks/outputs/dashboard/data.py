"""What the page's script draws: each series with its recent runs, the builds and the alerts."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opbench_tasks.base.document import Quoted
from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.base.wording import direction_and_mode
from opbench_tasks.compare.overall import Z_95, geometric_mean
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.summary.alert_lines import alert_lines
from opbench_tasks.summary.html import html_item
from opbench_tasks.summary.render import plain
from opbench_tasks.track.alert_rows import AlertRow
from opbench_tasks.track.alerts import AlertKind
from opbench_tasks.track.decisions import AlertState
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import EFFICIENCY_COLUMNS
from opbench_tasks.track.suspects import Place
from opbench_tasks.trends.recent import RecentLine

Row = dict[str, Any]
_NO_VALUE = 99_999
_LABELS = ("case_name", "op", "device", "pool")
_OF_THE_FINDING = (
    *(
        "verdict",
        "confirmed",
        "median_us",
        "ratio",
        "ratio_low",
        "ratio_high",
        "baseline",
        "reason",
    ),
    *("alerted_ratio", "alerted_ratio_low", "alerted_ratio_high", "suspect"),
    *("output_change", "memory_change", *EFFICIENCY_COLUMNS),
)
_OF_THE_ALERT = ("alert_id", "state", "opened_run", "closed_run", "announced_run")
_MARKS = {AlertKind.WRONG: "another output", AlertKind.MEMORY: "more memory"}


def page_data(report: RunReport, ledger: Ledger, alerts: Sequence[AlertRow]) -> dict[str, Any]:
    lines = sorted(report.recent.lines, key=lambda line: line.labels["run_id"])
    rows = _line_rows(lines, ledger)
    # Where a case has had several series, the last is the one that is meant.
    by_case = {(o.labels["pool"], o.labels["case_id"]): r for o, r in zip(lines, rows, strict=True)}
    by_place = {_place(line): row for line, row in zip(lines, rows, strict=True)}
    for line, row in list(zip(lines, rows, strict=True)):
        for pool in sorted(line.pools - {row["pool"]}):  # Pools of one testbed share their lines.
            rows.append(row | {"pool": pool, "id": f"{row['id']}-{pool}"})
            by_case[pool, line.labels["case_id"]] = rows[-1]
    for finding in report.findings:
        if (key := (finding.pool, finding.case_id)) not in by_case:
            rows.append(_untimed_row(finding))
            by_case[key] = rows[-1]
        by_case[key] |= {"verdict": "void"} if report.void else _tonight(finding)
    for place, series in ledger.latest_series.items():  # Some have no time in these runs.
        if place not in by_place and (series.pool, series.case_id) in by_case:
            by_place[place] = by_case[series.pool, series.case_id]
    for shard in report.plan.shards:
        for number, case in enumerate(shard.cases()):
            row = by_case.get((shard.pool, case.case_id), {})
            row["family"] = _family(case.file)
            if case.variant:
                siblings = f"{shard.pool} {case.config_id} {case.mode}"
                row |= {"variant": case.variant, "siblings": siblings, "place": number}
    for alert in (alert for alert in alerts if alert.state in (AlertState.OPEN, AlertState.MUTED)):
        for member in (m for m in alert.cases if not m.fixed_run and m.place in by_place):
            if mark := _MARKS.get(member.kind or alert.kind):
                by_place[member.place].setdefault("marks", {})[mark] = member.reason
    for creep in report.creeps:
        for row in (r for p, r in by_place.items() if p[:2] == (creep.case_id, creep.testbed)):
            row.setdefault("marks", {})["creeping"] = None

    def alert_data(alert: AlertRow) -> dict[str, Any]:
        places = dict.fromkeys(case.place for case in alert.largest_first())
        return {name: getattr(alert, name) for name in _OF_THE_ALERT} | {
            "html": html_item(alert_lines(alert, report.settings)),
            "series": [by_place[place]["id"] for place in places if place in by_place],
        }

    return {
        "run_id": report.plan.run_id,
        "runs": report.recent.runs,
        "no_value": _NO_VALUE,
        "builds": {
            pool: {night: [key, plain(Quoted(title))] for night, (key, title) in own.items()}
            for pool, own in report.recent.builds.items()
        },
        "series": sorted(rows, key=_order),
        "families": _families(report, by_case),
        "alerts": [alert_data(alert) for alert in alerts],
    }


def _order(row: Row) -> tuple[str, bool, float]:
    return row["op"], "backward" in row["direction"], row.get("least_us", 0)


def _place(line: RecentLine) -> Place:
    return line.labels["case_id"], line.labels["testbed"], line.labels["threads"]


def _line_rows(lines: Sequence[RecentLine], ledger: Ledger) -> list[Row]:
    """A line is known by the id of its first series, so that a link outlasts a new method."""
    ids: dict[object, list[tuple[str | None, str]]] = defaultdict(list)
    for s in sorted(ledger.all_series(), key=lambda series: series.run_id):
        ids[(s.case_id, s.testbed, s.threads), s.inputs].append((s.benchmark_version, s.series_id))
    rows, taken = [], set()
    for line in lines:
        labels, least_us = line.labels, float(np.nanmin(line.times_us))
        own = ids[_place(line), labels["inputs"]]
        fitting = (i for v, i in own if v in (None, labels["benchmark_version"]) and i not in taken)
        taken.add(line_id := next(fitting, labels["line"]))
        row = {name: labels[name] for name in (*_LABELS, "testbed", "threads", "inputs", "run_id")}
        row |= {
            "id": line_id,
            "direction": direction_and_mode(labels["direction"], labels["mode"]),
            "least_us": least_us,
            "times": _thousandths(np.log(line.times_us / least_us)),
            "seams": line.seams,
        }
        if np.any(line.errors > 0):
            row |= {
                "levels": _thousandths(line.levels),
                "margins": _thousandths(Z_95 * line.errors),
            }
        rows.append(row)
    return rows


def _thousandths(logarithms: NDArray[Any]) -> list[int]:
    """Whole numbers take few digits."""
    rounded: list[int] = np.rint(np.fmin(1000 * logarithms, _NO_VALUE)).astype(int).tolist()
    return rounded


def _untimed_row(finding: Finding) -> Row:
    return {name: getattr(finding, name) for name in _LABELS} | {
        "id": f"{finding.case_id}-{finding.pool}",
        "direction": direction_and_mode(finding.direction, finding.mode),
        "times": [],
        "seams": {},
    }


def _tonight(finding: Finding) -> Row:
    known = {name: value for name in _OF_THE_FINDING if (value := getattr(finding, name))}
    row = {
        n: float(f"{v:.{3 if n in EFFICIENCY_COLUMNS else 5}g}") if type(v) is float else v
        for n, v in known.items()
    }
    marks = {"another output": finding.output_change, "more memory": finding.memory_change}
    marks["disagrees with its reference"] = finding.disagreement
    row["marks"] = {mark: how for mark, how in marks.items() if how}
    if finding.verdict == Verdict.MISSING or finding.status not in (Status.OK, Status.SKIPPED):
        row["has_failed"] = True
    return row


def _family(file: str) -> str:
    """The built-in suite has a file for each, and one folder."""
    path = PurePath(file)
    return path.stem if path.is_absolute() or len(path.parts) < 3 else path.parts[1]


def _families(report: RunReport, rows: dict[tuple[str, str], Row]) -> list[Row]:
    """Return the geometric mean of each family's ratios to the baseline, on each pool."""
    groups = defaultdict(list)
    for finding in () if report.void else report.findings:
        groups[rows[finding.pool, finding.case_id].get("family", ""), finding.pool].append(finding)
    return [
        {"family": family, "pool": pool, **found._asdict()}
        for (family, pool), findings in sorted(groups.items())
        if (found := geometric_mean(row for row in report.baseline_rows(findings) if row.ratio_low))
    ]
