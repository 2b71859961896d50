"""What the summary of a run says."""

import shlex
from collections import Counter, defaultdict
from dataclasses import replace

from opbench_tasks.base.cases import TO_EXCLUDE
from opbench_tasks.base.document import MOST_ROWS, Line, Quoted, Section, Summary
from opbench_tasks.base.verdicts import COMPARED, Status, Verdict
from opbench_tasks.base.wording import case_cells, count, interval, microseconds, percent
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.store.records import run_time
from opbench_tasks.summary.alert_lines import alert_lines, answer_lines
from opbench_tasks.summary.first_run import by_operator, next_steps
from opbench_tasks.summary.headline import headline_of, suspects_come_first
from opbench_tasks.summary.overall import overall_lines
from opbench_tasks.summary.suspect_lines import suspects_section
from opbench_tasks.track.alert_rows import AlertRow, by_weight
from opbench_tasks.track.decisions import AlertState
from opbench_tasks.trends.creep import Creep

_ROWS_PER_ALERT = 2  # What an alert takes of a section's room.
_NEAR_THE_LIMIT_PERCENT = 50


def summarise(report: RunReport, most_rows: int = MOST_ROWS) -> Summary:
    if why := report.plan.failure:
        return Summary(headline_of(report).text, [*_facts(report), (Quoted(why),)], [], [])
    if report.plan.imported:
        times = _times("Times", list(report.findings)).cut(most_rows)
        series = "A case's series: ", Quoted("opbench history CASE")
        return Summary("Imported results, which are not judged", _facts(report), [times], [series])
    new = [alert_lines(alert, report.settings) for alert in by_weight(report.new_alerts)]
    closed = by_weight(a for a in report.earlier_alerts(AlertState.CLOSED) if not a.has_lapsed)
    # An author with a handful of cases wants to see their times.
    same = report.having(Verdict.SAME)
    rest = {
        "Under an alert, against the last good build": [
            _as_alerted(f) for f in same if f.alerted_ratio
        ],
        "Inconclusive": report.doubtful,
        "Same": [finding for finding in same if not finding.alerted_ratio],
    }
    rest = rest if sum(map(len, rest.values())) <= most_rows else {}
    fresh = [finding for finding in report.having(Verdict.NEW) if not finding.edited_from_us]
    sections = [
        _changes(
            "Slower in a new series, which raises no alert yet", report.moved(Verdict.SLOWER, True)
        ),
        _disagreeing(report.disagreeing),
        _edited(report.edited),
        _creeping(report.creeps),
        Section("Fixed alerts", ["alert", "was"], [[a.alert_id, Quoted(a.title)] for a in closed]),
        _times("No longer failing", report.having(Verdict.FIXED)),
        _changes("Faster", report.moved(Verdict.FASTER, True)),
        _failures("Newly failing", report.having(Verdict.NEWLY_FAILING)),
        Section("Not measured", ["what", "why"], _not_measured(report)),
        Section("Not checked", ["what", "why"], [[a.what, Quoted(a.why)] for a in report.lacks]),
        _changes("Faster: suspects, not confirmed", report.moved(Verdict.FASTER, False)),
        _failures("Still failing", report.having(Verdict.STILL_FAILING)),
        _times("New", fresh) if len(fresh) <= most_rows else Section("New"),
        *(_changes(title, findings) for title, findings in rest.items()),
    ]
    still_open = by_weight(report.earlier_alerts(AlertState.OPEN))
    bisected = [alert for alert in still_open if alert.alert_id in report.bisected]
    alerts = [
        Section("New alerts", items=new),
        Section("Bisected since the last run", items=[_answered(alert) for alert in bisected]),
    ]
    alerts = [section.cut(-(-most_rows // _ROWS_PER_ALERT)) for section in alerts]
    alerts.insert(
        0 if suspects_come_first(report) else 1, suspects_section(report.suspects).cut(most_rows)
    )
    sections = [*alerts, *(section.cut(most_rows) for section in sections)]
    sections += [by_operator(report, fresh, 3 * most_rows)] if len(fresh) > most_rows else []
    sections.append(_farthest(report, most_rows // 2))
    footer = [*background(report, most_rows), *_places(report, sections), *next_steps(report)]
    return Summary(headline_of(report).text, _facts(report), [s for s in sections if s], footer)


def _disagreeing(findings: list[Finding]) -> Section:
    rows: list[list[str]] = [[*case_cells(f), Quoted(f.disagreement)] for f in findings]
    return Section(
        "Variants that disagree with their reference", ["case", "direction", "how"], rows
    )


def _as_alerted(finding: Finding) -> Finding:
    ratio = finding.alerted_ratio or 1
    return replace(finding, ratio=ratio, baseline_us=(finding.median_us or 1) / ratio)


def _answered(alert: AlertRow) -> list[Line]:
    answers = [line for answer in alert.bisection for line in answer_lines(answer)]
    return [(f"{alert.alert_id}: ", Quoted(alert.title)), *answers]


def _facts(report: RunReport) -> list[Line]:
    plan = report.plan
    timed = sum(finding.status == Status.OK for finding in report.findings)
    run = (
        *(f"Run {plan.run_id}, tag ", Quoted(plan.selection.tag), ", track ", Quoted(plan.track)),
        *((", for ", Quoted(", ".join(report.operators))) if report.operators else ()),
        f": {count(timed, 'case')} timed",
        *((" on ", Quoted("; ".join(report.builds))) if report.builds else ()),
    )
    if report.void:
        return [run, ("Void: ", Quoted(report.void))]
    paired = report.baseline_rows(report.findings)
    unpaired = [f for f in report.findings if not (paired or f.baseline or f.output_change)]
    return [run, *overall_lines(paired, unpaired)]


def background(report: RunReport, most: int) -> list[Line]:
    lines: list[Line] = []
    paired = [f for f in report.findings if f.baseline]
    unpaired = [f for f in report.findings if f.baseline_run_id and not f.baseline]
    if paired:
        main, rest = _tally(paired, [f.baseline for f in paired])
        lines.append(("Timed beside ", Quoted(main), rest))
    if any(finding.ratio for finding in unpaired) or (unpaired and not paired):
        main, rest = _tally(unpaired, [f.baseline_run_id for f in unpaired])
        lines.append((f"Compared with run {main}{rest}",))
    lines += [
        ("Unchanged since the last run: ", Quoted(build)) for build in report.unchanged[:most]
    ]
    words = "opbench", "alerts", "accept", report.plan.run_id, "--store", report.settings.store
    accept = Quoted(shlex.join([*words, "--note", "WHY"]))
    if any(suspect.may_be_accepted for suspect in report.suspects):
        lines.append(("To accept the suspects that no earlier build can settle: ", accept))
    if report.overdue and report.plan.paired:
        cases = count(report.overdue, "case")
        lines.append((f"To stop waiting for the last good build of {cases}: ", accept))
    if report.having(Verdict.NEW) and not (paired or unpaired):
        lines.append(("No earlier result to compare with",))
    for alert_id, joined in list(report.joined.items())[:most]:
        lines.append((f"{count(joined, 'more case')} joined alert {alert_id}",))
    if still := [alert.alert_id for alert in by_weight(report.earlier_alerts(AlertState.OPEN))]:
        ids = ", ".join([*still[:most], "…"] if len(still) > most else still)
        lines.append((f"{count(len(still), 'earlier alert')} still open: {ids}",))
    if report.plan.broken_files:
        lines.append((TO_EXCLUDE,))
    if report.shard_problems:
        resume = Quoted(f"prefect deployment run opbench/full --param run_id={report.plan.run_id}")
        lines.append(("To finish the run: ", resume, ", or ", Quoted("opbench run --resume")))
    lines += [("Run again: ", Quoted(why)) for why in report.restarts[:most]]
    lines += [("Noted on ", Quoted(note)) for note in report.notes[-most:]]
    return lines + [("Left out of the comparison: ", Quoted(w)) for w in report.unreadable[:most]]


def _places(report: RunReport, sections: list[Section]) -> list[Line]:
    parquet = "Parquet: ", Quoted(f"{report.settings.store}/results/")
    if not any(section.left_out for section in sections):
        return [("Dashboard: ", report.dashboard), parquet]
    store = shlex.quote(report.settings.store)
    command = Quoted(f"opbench report {report.plan.run_id} --format csv --store {store}")
    return [("The rest: ", report.dashboard), ("Every case: ", command), parquet]


def _tally(findings: list[Finding], baselines: list[str | None]) -> tuple[str | None, str]:
    """The most common baseline, and the rest of its line."""
    counts, verdicts = Counter(baselines), Counter(finding.verdict for finding in findings)
    others = f" and {count(len(counts) - 1, 'other')}" if len(counts) > 1 else ""
    tally = ", ".join(f"{verdicts[v]} {v}" for v in COMPARED if verdicts[v])
    return counts.most_common(1)[0][0], f"{others}: {tally}" if tally else others


def _changes(title: str, findings: list[Finding]) -> Section:
    rows = []
    for finding in findings:
        # Not tonight's median, which a slow minute may have made larger than the ratio says.
        before_us, ratio = finding.baseline_us or 1, finding.ratio or 1
        times = map(microseconds, (before_us, before_us * ratio))
        rows.append([*case_cells(finding), *times, percent(ratio)])
    return Section(title, ["case", "direction", "before", "now", "change"], rows)


def _creeping(creeps: list[Creep]) -> Section:
    rows = [
        [
            *case_cells(creep),
            "peak memory" if creep.of_memory else "time",
            f"{run_time(creep.since_run):%Y-%m-%d}",
            percent(creep.ratio),
            interval(creep.ratio_low, creep.ratio_high),
        ]
        for creep in creeps
    ]
    columns = ["case", "direction", "in", "since", "change", "interval"]
    return Section("Creeping up, in steps too small for an alert", columns, rows)


def _edited(findings: list[Finding]) -> Section:
    moved = [
        replace(f, baseline_us=f.edited_from_us, ratio=(f.median_us or 1) / (f.edited_from_us or 1))
        for f in findings
    ]
    return _changes("Moved with a changed benchmark file, so a new series starts", moved)


def _times(title: str, findings: list[Finding]) -> Section:
    rows = [[*case_cells(finding), microseconds(finding.median_us or 1)] for finding in findings]
    return Section(title, ["case", "direction", "time"], rows)


def _farthest(report: RunReport, most: int) -> Section:
    """List each operator's worst case by its rate. A time could differ from its alert's."""
    worst: dict[str, Finding] = {}
    bound = [f for f in report.findings if f.bound in ("memory", "compute")]
    for finding in sorted(bound, key=lambda finding: finding.limit_percent or 0):
        worst.setdefault(finding.op, finding)
    rows = [
        [
            *case_cells(f),
            f"{f.gb_per_s:.3g} GB/s" if f.bound == "memory" else f"{f.gflop_per_s:.3g} GFLOP/s",
            f"{f.limit_percent:.2g}%",
        ]
        for f in worst.values()
        if (f.limit_percent or 0) < _NEAR_THE_LIMIT_PERCENT
    ]
    columns = ["case", "direction", "rate", "of the limit"]
    return Section("Farthest from the machine's limit", columns, rows[:most])


def _failures(title: str, findings: list[Finding]) -> Section:
    rows = [[*case_cells(f), f.status or "", Quoted(f.reason)] for f in findings]
    return Section(title, ["case", "direction", "status", "message"], rows)


def _not_measured(report: RunReport) -> list[list[str]]:
    """A lost shard is one line, however many cases it had."""
    rows: list[list[str]] = [[Quoted(f.file), Quoted(f.error)] for f in report.plan.broken_files]
    rows += [["a shard's verdicts", Quoted(why)] for why in report.cut_short]
    for verdict in Verdict.MISSING, Verdict.SKIPPED:
        by_reason = defaultdict(list)
        for finding in report.having(verdict):
            by_reason[finding.reason].append(finding)
        for reason, group in by_reason.items():
            names = [Quoted(" ".join(case_cells(finding))) for finding in group]
            if len(group) > 2:
                ops = count(len({finding.op for finding in group}), "operator")
                rows.append([f"{len(group)} {verdict} cases of {ops}", Quoted(reason)])
            else:
                rows += [[name, Quoted(reason)] for name in names]
    return rows
