"""What the summary of a run says."""

from collections import Counter, defaultdict
from typing import Any

from opbench_tasks.report.document import (
    MOST_ROWS,
    Line,
    Quoted,
    Section,
    Summary,
    headline,
    section,
)
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.wording import count, microseconds, percent


def summarise(report: RunReport) -> Summary:
    if why := report.plan.failure:
        return Summary(
            "The report failed" if report.plan.shards else "Nothing was timed: the run failed",
            [*_facts(report), (Quoted(why),)],
            [],
            [],
        )
    unmoved = report.having("same", "inconclusive")
    broken: list[list[str]] = [[Quoted(f.file), Quoted(f.error)] for f in report.plan.broken_files]
    sections = [
        _alerts("New alerts", report.new_alerts),
        _changes(
            "Slower in a new series, which raises no alert yet", _moved(report, "slower", True)
        ),
        _changes("Slower: suspects, not confirmed", _moved(report, "slower", False)),
        _failures("Newly failing", report.having("newly failing")),
        section("Files that failed to import", ["file", "error"], broken),
        _missing(report.having("missing")),
        _alerts("Alerts that closed", _in_state(report, "closed")),
        _changes("Faster", _moved(report, "faster", True)),
        _changes("Faster: suspects, not confirmed", _moved(report, "faster", False)),
        _failures("Still failing", report.having("still failing")),
        _times("No longer failing", report.having("fixed")),
        _times("New", report.having("new")),
        # An author with a handful of cases wants to see their times.
        _changes("No suspect", unmoved if len(unmoved) <= MOST_ROWS else []),
    ]
    footer: list[Line] = [("Parquet: ", Quoted(f"{report.store}/results/"))]
    if any(part.left_out for part in sections):
        footer.append(("Every case: ", Quoted(f"opbench report {report.plan.run_id} --format csv")))
    if report.new_alerts:
        footer.append(("The cases of each alert: ", Quoted("opbench alerts --format json")))
    return Summary(_headline(report), _facts(report), [s for s in sections if s.rows], footer)


def _moved(report: RunReport, verdict: str, confirmed: bool) -> list[Finding]:
    """The largest first. A slowdown that has its alert is told by that alert, and only once."""
    found = [f for f in report.having(verdict) if f.confirmed == confirmed]
    if verdict == "slower":
        found = [finding for finding in found if not finding.alert_id]
    return sorted(found, key=lambda f: f.ratio or 1, reverse=verdict == "slower")


def _in_state(report: RunReport, state: str) -> list[dict[str, Any]]:
    earlier = [alert for alert in report.alerts if alert["opened_run"] != report.plan.run_id]
    return [alert for alert in earlier if alert["state"] == state]


def _cut_short(report: RunReport) -> list[str]:
    """The problems of shards that stored every case, and so are not told among the missing."""
    told = {finding.reason for finding in report.having("missing")}
    return [why for why in report.shard_problems.values() if why not in told]


def _headline(report: RunReport) -> str:
    verdicts = Counter(finding.verdict for finding in report.findings)
    compared = len(report.having("slower", "faster", "same", "inconclusive"))
    broken, new = len(report.plan.broken_files), len(report.new_alerts)
    slower, suspects = (len(_moved(report, "slower", sure)) for sure in (True, False))
    faster, hopes = (len(_moved(report, "faster", sure)) for sure in (True, False))
    closed = len(_in_state(report, "closed"))
    quiet = "no new alert" if any(f.baseline for f in report.findings) else "no suspect slower"
    parts: list[tuple[object, str]] = [
        (report.void, "a void run"),
        (not report.ended, "a run that has not ended"),
        (new, count(new, "new alert")),
        (slower, f"{slower} slower in new series"),
        (suspects, f"{count(suspects, 'suspect')} slower"),
        (verdicts["newly failing"], f"{verdicts['newly failing']} newly failing"),
        (broken, f"{count(broken, 'file')} failed to import"),
        (verdicts["missing"], f"{verdicts['missing']} missing"),
        (cut_short := len(_cut_short(report)), f"{count(cut_short, 'shard')} left unconfirmed"),
        (verdicts["still failing"], f"{verdicts['still failing']} still failing"),
        (compared and not (new or slower or suspects), f"{quiet} among {compared} compared"),
        (closed, f"{count(closed, 'alert')} closed"),
        (faster, f"{faster} faster"),
        (hopes, f"{count(hopes, 'suspect')} faster"),
        (verdicts["fixed"], f"{verdicts['fixed']} no longer failing"),
        (verdicts["new"], count(verdicts["new"], "new case")),
    ]
    return headline(parts, "nothing was timed")


def _facts(report: RunReport) -> list[Line]:
    plan, findings = report.plan, report.findings
    versions = sorted({finding.torch_version for finding in findings if finding.torch_version})
    timed = sum(finding.status == "ok" for finding in findings)
    facts: list[Line] = [
        (
            *(f"Run {plan.run_id}, tag ", Quoted(plan.selection.tag)),
            *(", track ", Quoted(plan.track), f": {count(timed, 'case')} timed"),
            *((" on torch ", Quoted(", ".join(versions))) if versions else ()),
        )
    ]
    facts += [("Void: ", Quoted(report.void))] * bool(report.void)
    facts += [("Stopped before its verdicts: ", Quoted(why)) for why in _cut_short(report)]
    paired = [f for f in findings if f.baseline]
    unpaired = [f for f in findings if f.baseline_run_id and not f.baseline]
    if paired:
        main, rest = _tally(paired, [f.baseline for f in paired])
        facts.append(("Timed beside ", Quoted(main), rest))
    if any(finding.ratio for finding in unpaired) or (unpaired and not paired):
        main, rest = _tally(unpaired, [f.baseline_run_id for f in unpaired])
        facts.append((f"Compared with run {main}{rest}",))
    if timed and not (paired or unpaired):
        facts.append(("No earlier result to compare with",))
    for alert in _in_state(report, "open"):
        if joined := sum(case["joined_run"] == plan.run_id for case in alert["cases"]):
            facts.append((f"{count(joined, 'more case')} joined alert {alert['alert_id']}",))
    if still := [alert["alert_id"] for alert in _in_state(report, "open")]:
        ids = ", ".join(still[:MOST_ROWS]) + ", …" * (len(still) > MOST_ROWS)
        facts.append((f"{count(len(still), 'earlier alert')} still open: {ids}",))
    for reason, number in Counter(f.reason for f in report.having("skipped")).items():
        facts.append((f"Skipped {count(number, 'case')}: ", Quoted(reason)))
    facts += [("Noted on ", Quoted(note)) for note in report.notes]
    return facts + [("Left out of the comparison: ", Quoted(why)) for why in report.unreadable]


def _tally(findings: list[Finding], baselines: list[str | None]) -> tuple[str | None, str]:
    """The most common baseline, and the rest of its line."""
    counts, verdicts = Counter(baselines), Counter(finding.verdict for finding in findings)
    others = f" and {count(len(counts) - 1, 'other')}" if len(counts) > 1 else ""
    rest = f"{others}: {verdicts['same']} same, {verdicts['inconclusive']} inconclusive"
    return counts.most_common(1)[0][0], rest


def _alerts(title: str, alerts: list[dict[str, Any]]) -> Section:
    told = ["title", "last_good", "first_bad"] + ["note"] * any(a["note"] for a in alerts)
    widest = sorted(alerts, key=lambda alert: -len(alert["cases"]))
    rows = [[alert["alert_id"], *(Quoted(alert[name]) for name in told)] for alert in widest]
    return section(
        title, ["alert", "what", "last good", "first bad", "note"][: len(told) + 1], rows
    )


def _changes(title: str, findings: list[Finding]) -> Section:
    rows = []
    for finding in findings:
        # Not tonight's median, which a slow minute may have made larger than the ratio says.
        before_us, ratio = finding.baseline_us or 1, finding.ratio or 1
        times = map(microseconds, (before_us, before_us * ratio))
        rows.append([*_case(finding), *times, percent(ratio)])
    return section(title, ["case", "direction", "before", "now", "change"], rows)


def _times(title: str, findings: list[Finding]) -> Section:
    rows = [[*_case(finding), microseconds(finding.median_us or 1)] for finding in findings]
    return section(title, ["case", "direction", "time"], rows)


def _failures(title: str, findings: list[Finding]) -> Section:
    rows = [[*_case(f), f.status or "", Quoted(f.reason)] for f in findings]
    return section(title, ["case", "direction", "status", "message"], rows)


def _missing(findings: list[Finding]) -> Section:
    """A lost shard is one line, however many cases it had."""
    by_reason = defaultdict(list)
    for finding in findings:
        by_reason[finding.reason].append(finding)
    rows = []
    for reason, group in by_reason.items():
        if len(group) <= 5:
            rows += [[*_case(finding), Quoted(reason)] for finding in group]
        else:
            rows.append([Quoted(group[0].case_name), f"and {len(group) - 1} more", Quoted(reason)])
    return section("Missing", ["case", "", "why"], rows)


def _case(finding: Finding) -> list[str]:
    return [Quoted(finding.case_name), finding.direction]
