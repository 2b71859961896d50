"""Gathers what the page's script draws: a row for each series, the builds, alerts and notes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from opbench_tasks.base.document import Quoted
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.overall import geometric_mean
from opbench_tasks.outputs.dashboard.lines import NO_VALUE, Row, line_rows, place_of
from opbench_tasks.outputs.dashboard.this_run import finding_fields, suspect_fields, untimed_row
from opbench_tasks.report.findings import RunReport
from opbench_tasks.store.store import Store
from opbench_tasks.summary import devices
from opbench_tasks.summary.alert_lines import alert_lines
from opbench_tasks.summary.html import html_item
from opbench_tasks.summary.limits import ABOUT_THE_LIMIT
from opbench_tasks.summary.render import plain
from opbench_tasks.summary.times import ABOUT_ACCELERATORS
from opbench_tasks.track.alert_rows import AlertRow
from opbench_tasks.track.alerts import AlertKind
from opbench_tasks.track.decisions import AlertState, Decisions
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.suspects import Place

RowsByCase = dict[tuple[str, str], Row]  # By pool and case id.
_OF_THE_ALERT = ("alert_id", "state", "opened_run", "closed_run", "announced_run")
_MARKS = {AlertKind.WRONG: "another output", AlertKind.MEMORY: "more memory"}


def page_data(report: RunReport, store: Store, ledger: Ledger, alerts: Sequence[AlertRow]) -> Row:
    rows, by_case, by_place = _series_rows(report, store, ledger)
    _add_families_and_variants(report, by_case)
    _add_marks(report, alerts, by_place)
    _add_suspects(report, by_case, by_place)
    _mark_accepted(report, ledger.decisions, alerts, by_case)
    return {
        "run_id": report.plan.run_id,
        "runs": report.recent.runs,
        "no_value": NO_VALUE,
        "builds": {
            pool: {night: [key, plain(Quoted(title))] for night, (key, title) in own.items()}
            for pool, own in report.recent.builds.items()
        },
        "notes": _notes_by_run(report.recent.runs, ledger.decisions),
        "crossovers": [] if report.void else _crossovers(report, by_case),
        "series": sorted(rows, key=_order),
        "families": _families(report, by_case),
        "alerts": [_alert_data(alert, report, by_place) for alert in alerts],
        "about": {
            "accelerators": ABOUT_ACCELERATORS,
            "limit": ABOUT_THE_LIMIT,
            "crossover": devices.ABOUT_THE_CROSSOVER,
        },
    }


def _series_rows(
    report: RunReport, store: Store, ledger: Ledger
) -> tuple[list[Row], RowsByCase, dict[Place, Row]]:
    """Return every row, and each case's current row by its pool and by its place."""
    lines = sorted(report.recent.lines, key=lambda line: line.labels["run_id"])
    rows = line_rows(lines, report.recent.runs, store, ledger)
    # If a case has had several series, its last one is its current one.
    by_case = {(o.labels["pool"], o.labels["case_id"]): r for o, r in zip(lines, rows, strict=True)}
    by_place = {place_of(line): row for line, row in zip(lines, rows, strict=True)}
    for line, row in list(zip(lines, rows, strict=True)):
        for pool in sorted(line.pools - {row["pool"]}):  # Pools of one testbed share their lines.
            rows.append(row | {"pool": pool, "id": f"{row['id']}-{pool}"})
            by_case[pool, line.labels["case_id"]] = rows[-1]
    for finding in report.findings:
        if (key := (finding.pool, finding.case_id)) not in by_case:
            rows.append(untimed_row(finding))
            by_case[key] = rows[-1]
        by_case[key] |= {"verdict": "void"} if report.void else finding_fields(finding)
    for place, series in ledger.latest_series.items():  # Some have no time in these runs.
        if place not in by_place and (series.pool, series.case_id) in by_case:
            by_place[place] = by_case[series.pool, series.case_id]
    return rows, by_case, by_place


def _order(row: Row) -> tuple[str, bool, float]:
    return row["op"], "backward" in row["direction"], min(filter(None, row["times"]), default=0)


def _add_families_and_variants(report: RunReport, by_case: RowsByCase) -> None:
    for shard in report.plan.shards:
        for number, case in enumerate(shard.cases()):
            row = by_case.get((shard.pool, case.case_id), {})
            row["family"] = _family(case.file)
            if case.variant:
                siblings = f"{shard.pool} {case.config_id} {case.mode}"
                row |= {"variant": case.variant, "siblings": siblings, "place": number}


def _family(file: str) -> str:
    """Return the group of operators, such as "reductions", under which the page averages a case.

    It is named after the benchmark file, or after its folder within the built-in suite.
    """
    path = PurePath(file)
    return path.stem if path.is_absolute() or len(path.parts) < 3 else path.parts[1]


def _add_marks(report: RunReport, alerts: Sequence[AlertRow], by_place: dict[Place, Row]) -> None:
    for alert in (alert for alert in alerts if alert.state in (AlertState.OPEN, AlertState.MUTED)):
        for member in (m for m in alert.cases if not m.fixed_run and m.place in by_place):
            if mark := _MARKS.get(member.kind or alert.kind):
                by_place[member.place].setdefault("marks", {})[mark] = member.reason
    for creep in report.creeps:
        for row in (r for p, r in by_place.items() if p[:2] == (creep.case_id, creep.testbed)):
            row.setdefault("marks", {})["creeping"] = None


def _add_suspects(report: RunReport, by_case: RowsByCase, by_place: dict[Place, Row]) -> None:
    """A suspect stands until it is settled, even if this run has not timed its case."""
    findings = {(f.case_id, f.testbed, f.threads): f for f in report.findings}
    for suspect in report.suspects:
        finding = findings.get(suspect.place)
        row = by_case[finding.pool, finding.case_id] if finding else by_place.get(suspect.place, {})
        row["suspect"] = suspect_fields(suspect, finding)


def _mark_accepted(
    report: RunReport, decisions: Decisions, alerts: Sequence[AlertRow], by_case: RowsByCase
) -> None:
    """Mark the cases that read as a problem, although the owner has accepted it."""
    states = defaultdict[tuple[object, ...], set[AlertState]](set)
    for alert in alerts:
        for member in (member for member in alert.cases if not member.fixed_run):
            states[member.place].add(alert.state)
    last_accepted_run = max(decisions.accepted.keys() & {*report.recent.runs}, default="")
    for finding in report.findings:
        row, is_slower = by_case[finding.pool, finding.case_id], finding.verdict == Verdict.SLOWER
        own = states.get((finding.case_id, finding.testbed, finding.threads))
        if is_slower and not finding.confirmed:  # A run is accepted for the suspects from history.
            is_accepted = (finding.baseline_run_id or "~") < last_accepted_run
        else:
            is_a_problem = bool(is_slower or row.get("has_failed") or row.get("marks"))
            is_accepted = is_a_problem and own == {AlertState.ACCEPTED}
        if is_accepted and "suspect" not in row and not report.void:
            row["accepted"] = True


def _crossovers(report: RunReport, by_case: RowsByCase) -> list[Row]:
    """Return the groups of CPU and GPU pairs. Also give each case its shape and its size."""
    found = devices.rows_of(report)
    names, shapes = {row["device"] for row in found}, dict[object, int]()
    for row in found:
        shape = shapes.setdefault(devices.identity_on_any_device(row, names), len(shapes))
        by_case[row["pool"], row["case_id"]] |= {
            "shape": shape,
            "shape_name": devices.name_without_device(row["case_name"], names),
            "elements": devices.elements_of(row),
        }

    def pair_data(pair: devices.DevicePair) -> Row:
        cpu, gpu = (by_case[side["pool"], side["case_id"]]["id"] for side in (pair.cpu, pair.gpu))
        return {"cpu": cpu, "gpu": gpu, "words": pair.in_words, "wins": pair.ratio < 1}

    return [
        {"title": group.title, "words": group.in_words, "pairs": [*map(pair_data, group.pairs)]}
        for group in devices.find_crossovers(found)
    ]


def _notes_by_run(runs: Sequence[str], decisions: Decisions) -> dict[int, list[str]]:
    """Put each note on the runs of its day, or on the next run if that day had none."""
    notes = {}
    for night, run_id in enumerate(runs):
        previous = runs[max(0, night - 1)]
        told = {*decisions.notes(previous, previous)} - {*decisions.notes(run_id, run_id)}
        if own := [note for note in decisions.notes(previous, run_id) if note not in told]:
            notes[night] = [plain(Quoted(note)) for note in own]
    return notes


def _alert_data(alert: AlertRow, report: RunReport, by_place: dict[Place, Row]) -> Row:
    cases = alert.largest_first()
    places = dict.fromkeys(case.place for case in cases)
    return {name: getattr(alert, name) for name in _OF_THE_ALERT} | {
        "html": html_item(alert_lines(alert, report.settings)),
        "timed_run": cases[0].joined_run if cases[0].ratio else None,
        "series": [by_place[place]["id"] for place in places if place in by_place],
    }


def _families(report: RunReport, rows: RowsByCase) -> list[Row]:
    """Return the geometric mean of each family's ratios to the baseline, on each pool."""
    groups = defaultdict(list)
    for finding in () if report.void else report.findings:
        groups[rows[finding.pool, finding.case_id].get("family", ""), finding.pool].append(finding)
    return [
        {"family": family, "pool": pool, **found._asdict()}
        for (family, pool), findings in sorted(groups.items())
        if (found := geometric_mean(row for row in report.baseline_rows(findings) if row.ratio_low))
    ]
