"""What the summary of a run says."""

import shlex
from collections import Counter, defaultdict
from dataclasses import replace

from opbench_tasks.base.cases import TO_EXCLUDE
from opbench_tasks.base.document import MOST_ROWS, Line, Quoted, Section, Summary
from opbench_tasks.base.verdicts import COMPARED, Status, Verdict
from opbench_tasks.base.wording import case_cells, count, interval, percent
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.store.records import run_time
from opbench_tasks.summary.alert_lines import alert_lines, answer_lines
from opbench_tasks.summary.devices import ABOUT_THE_CROSSOVER, devices_section
from opbench_tasks.summary.first_run import by_operator, next_steps
from opbench_tasks.summary.headline import headline_of, suspects_come_first
from opbench_tasks.summary.limits import (
    ABOUT_THE_LIMIT,
    farthest_sections,
    kernel_limit_percent,
    with_kernel_shares,
)
from opbench_tasks.summary.overall import overall_lines
from opbench_tasks.summary.suspect_lines import suspects_of_run, suspects_section
from opbench_tasks.summary.times import (
    ABOUT_ACCELERATORS,
    change_cells,
    kind_of_metric,
    named,
    times_of,
)
from opbench_tasks.track.alert_rows import AlertRow, by_weight
from opbench_tasks.track.decisions import AlertState

_ROWS_PER_ALERT = 2  # An alert counts as this many of a section's rows.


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
        _creeping(report),
        Section("Fixed alerts", ["alert", "was"], [[a.alert_id, Quoted(a.title)] for a in closed]),
        _times("No longer failing", report.having(Verdict.FIXED)),
        _changes("Faster", report.moved(Verdict.FASTER, True)),
        _failures("Newly failing", report.having(Verdict.NEWLY_FAILING)),
        Section("Not measured", ["what", "why"], _not_measured(report)),
        Section("Not checked", ["what", "why"], [[a.what, Quoted(a.why)] for a in report.gaps]),
        _changes("Faster: suspects, not confirmed", report.moved(Verdict.FASTER, False)),
        _failures("Still failing", report.having(Verdict.STILL_FAILING)),
        _times("New", fresh) if len(fresh) <= most_rows else Section("New"),
        *(_changes(title, findings) for title, findings in rest.items()),
    ]
    still_open = by_weight(report.earlier_alerts(AlertState.OPEN))
    bisected = [alert for alert in still_open if alert.alert_id in report.bisected]
    alerts = [
        Section("New alerts", items=new),
        Section(
            "Bisected since the last run", items=[_bisection_lines(alert) for alert in bisected]
        ),
    ]
    alerts = [section.cut(-(-most_rows // _ROWS_PER_ALERT)) for section in alerts]
    suspects = suspects_section(suspects_of_run(report)).cut(most_rows)
    alerts.insert(0 if suspects_come_first(report) else 1, suspects)
    sections = [*alerts, *(section.cut(most_rows) for section in sections)]
    sections += [by_operator(report, fresh, 3 * most_rows)] if len(fresh) > most_rows else []
    sections.append(devices_section(report, most_rows))
    sections += farthest_sections(report.findings, most_rows // 2)
    footer = background(report, most_rows)
    footer += [*_where_to_find_more(report, sections), *next_steps(report)]
    return Summary(headline_of(report).text, _facts(report), [s for s in sections if s], footer)


def _disagreeing(findings: list[Finding]) -> Section:
    rows: list[list[str]] = [[*case_cells(f), Quoted(f.disagreement)] for f in findings]
    return Section(
        "Variants that disagree with their reference", ["case", "direction", "how"], rows
    )


def _as_alerted(finding: Finding) -> Finding:
    """Give the finding its ratio to the last good build, in place of that to the baseline."""
    own = (result for result in finding.metrics if result.metric == finding.alerted_metric)
    return replace(
        finding, ratio=finding.alerted_ratio, metric=finding.alerted_metric, metrics=tuple(own)
    )


def _bisection_lines(alert: AlertRow) -> list[Line]:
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
    """Say what the run was compared with, what else has happened, and what can be done next."""
    lines: list[Line] = []
    paired = [f for f in report.findings if f.baseline]
    unpaired = [f for f in report.findings if f.baseline_run_id and not f.baseline]
    if paired:
        [(build, _), *rest] = Counter(finding.baseline for finding in paired).most_common()
        others = f" and {count(len(rest), 'other')}" if rest else ""
        lines.append(("Timed beside ", Quoted(build), others + _verdict_counts(paired)))
    if any(finding.ratio for finding in unpaired) or (unpaired and not paired):
        runs = {finding.baseline_run_id for finding in unpaired}
        against = f"run {runs.pop()}" if len(runs) == 1 else "each case's own earlier times"
        lines.append((f"Compared with {against}{_verdict_counts(unpaired)}",))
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
    lines += [("Left out of the comparison: ", Quoted(why)) for why in report.unreadable[:most]]
    return lines + _about_accelerators(report)


def _about_accelerators(report: RunReport) -> list[Line]:
    timed = [vars(finding) for finding in report.findings if finding.median_us]
    on_accelerators = [row for row in timed if row["device"] != "cpu"]
    notes = {
        ABOUT_ACCELERATORS: bool(on_accelerators),
        ABOUT_THE_CROSSOVER: 0 < len(on_accelerators) < len(timed),
        ABOUT_THE_LIMIT: any(map(kernel_limit_percent, on_accelerators)),
    }
    return [(note,) for note, applies in notes.items() if applies]


def _where_to_find_more(report: RunReport, sections: list[Section]) -> list[Line]:
    parquet = "Parquet: ", Quoted(f"{report.settings.store}/results/")
    if not any(section.left_out for section in sections):
        return [("Dashboard: ", report.dashboard), parquet]
    store = shlex.quote(report.settings.store)
    command = Quoted(f"opbench report {report.plan.run_id} --format csv --store {store}")
    return [("The rest: ", report.dashboard), ("Every case: ", command), parquet]


def _verdict_counts(findings: list[Finding]) -> str:
    verdicts = Counter(finding.verdict for finding in findings)
    counts = ", ".join(f"{verdicts[v]} {v}" for v in COMPARED if verdicts[v])
    return f": {counts}" if counts else ""


def _changes(title: str, findings: list[Finding]) -> Section:
    rows = [[*case_cells(finding), *change_cells(vars(finding))[:3]] for finding in findings]
    section = Section(title, ["case", "direction", "before", "now", "change"], rows)
    return with_kernel_shares(section, [*map(vars, findings)])


def _creeping(report: RunReport) -> Section:
    findings = {(finding.case_id, finding.testbed): finding for finding in report.findings}
    rows = []
    for creep in report.creeps:
        kind = kind_of_metric(None, vars(findings.get((creep.case_id, creep.testbed), creep)))
        what = "peak memory" if creep.of_memory else named(kind, "time")
        figures = percent(creep.ratio), interval(creep.ratio_low, creep.ratio_high)
        rows.append([*case_cells(creep), what, f"{run_time(creep.since_run):%Y-%m-%d}", *figures])
    columns = ["case", "direction", "in", "since", "change", "interval"]
    return Section("Creeping up, in steps too small for an alert", columns, rows)


def _edited(findings: list[Finding]) -> Section:
    moved = [
        replace(f, ratio=(f.median_us or 1) / (f.edited_from_us or 1), metric=None, metrics=())
        for f in findings
    ]
    return _changes("Moved with a changed benchmark file, so a new series starts", moved)


def _times(title: str, findings: list[Finding]) -> Section:
    rows = [[*case_cells(finding), str(times_of(vars(finding)) or "")] for finding in findings]
    section = Section(title, ["case", "direction", "time"], rows)
    return with_kernel_shares(section, [*map(vars, findings)])


def _failures(title: str, findings: list[Finding]) -> Section:
    rows = [[*case_cells(f), f.status or "", Quoted(f.reason)] for f in findings]
    return Section(title, ["case", "direction", "status", "message"], rows)


def _not_measured(report: RunReport) -> list[list[str]]:
    """Cases that share a reason get one line, so that a lost shard does not fill the section."""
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
