"""What the summary of a run says, in whichever form it is shown."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from opbench_tasks.report.findings import Finding, RunReport

_MOST_ROWS = 15


class Quoted(str):
    """Text that came from a user, such as a name or an error, and must stay plain text."""


Line = tuple[str, ...]  # Its parts, to be joined as they are.


@dataclass(frozen=True)
class Section:
    title: str
    columns: list[str]
    rows: list[list[str]]
    left_out: int


@dataclass(frozen=True)
class Summary:
    headline: str
    facts: list[Line]
    sections: list[Section]
    footer: list[Line]


def summarise(report: RunReport) -> Summary:
    slower = sorted(report.having("slower"), key=lambda f: -(f.ratio or 0))
    faster = sorted(report.having("faster"), key=lambda f: f.ratio or 0)
    unmoved = report.having("same", "inconclusive")
    broken: list[list[str]] = [[Quoted(f.file), Quoted(f.error)] for f in report.plan.broken_files]
    sections = [
        _changes("Slower: suspects, not confirmed", slower),
        _failures("Newly failing", report.having("newly failing")),
        _section("Files that failed to import", ["file", "error"], broken),
        _missing(report.having("missing")),
        _changes("Faster: suspects, not confirmed", faster),
        _failures("Still failing", report.having("still failing")),
        _times("No longer failing", report.having("fixed")),
        _times("New", report.having("new")),
        # An author with a handful of cases wants to see their times.
        _changes("No suspect", unmoved if len(unmoved) <= _MOST_ROWS else []),
    ]
    footer: list[Line] = [("Parquet: ", Quoted(f"{report.store}/results/"))]
    if any(section.left_out for section in sections):
        footer.append(("Every case: ", Quoted(f"opbench report {report.plan.run_id} --format csv")))
    return Summary(_headline(report), _facts(report), [s for s in sections if s.rows], footer)


def _headline(report: RunReport) -> str:
    count = Counter(finding.verdict for finding in report.findings)
    compared = len(report.having("slower", "faster", "same", "inconclusive"))
    broken = len(report.plan.broken_files)
    parts = [
        (count["slower"], f"{_count(count['slower'], 'suspect')} slower"),
        (count["newly failing"], f"{count['newly failing']} newly failing"),
        (broken, f"{_count(broken, 'file')} failed to import"),
        (count["missing"], f"{count['missing']} missing"),
        (count["still failing"], f"{count['still failing']} still failing"),
        (compared and not count["slower"], f"no suspect slower among {compared} compared"),
        (count["faster"], f"{_count(count['faster'], 'suspect')} faster"),
        (count["fixed"], f"{count['fixed']} no longer failing"),
        (count["new"], f"{_count(count['new'], 'new case')}"),
    ]
    text = ", ".join(text for shown, text in parts if shown) or "nothing was timed"
    return text[0].upper() + text[1:]


def _facts(report: RunReport) -> list[Line]:
    plan, findings = report.plan, report.findings
    versions = sorted({finding.torch_version for finding in findings if finding.torch_version})
    timed = sum(finding.status == "ok" for finding in findings)
    facts: list[Line] = [
        (
            *(f"Run {plan.run_id}, tag ", Quoted(plan.selection.tag)),
            *(", track ", Quoted(plan.track), f": {_count(timed, 'case')} timed"),
            *((" on torch ", Quoted(", ".join(versions))) if versions else ()),
        )
    ]
    if baselines := Counter(f.baseline_run_id for f in findings if f.baseline_run_id):
        others = f" and {_count(len(baselines) - 1, 'other')}" if len(baselines) > 1 else ""
        same, unclear = len(report.having("same")), len(report.having("inconclusive"))
        main = baselines.most_common(1)[0][0]
        facts.append((f"Compared with run {main}{others}: {same} same, {unclear} inconclusive",))
    elif timed:
        facts.append(("No earlier result to compare with",))
    for reason, count in Counter(f.reason for f in report.having("skipped")).items():
        facts.append((f"Skipped {_count(count, 'case')}: ", Quoted(reason)))
    return facts + [("Left out of the comparison: ", Quoted(why)) for why in report.unreadable]


def _changes(title: str, findings: list[Finding]) -> Section:
    rows = [
        [*_case(f), _time(f.baseline_us), _time(f.median_us), f"{(f.ratio or 1) - 1:+.0%}"]
        for f in findings
    ]
    return _section(title, ["case", "direction", "before", "now", "change"], rows)


def _times(title: str, findings: list[Finding]) -> Section:
    rows = [[*_case(finding), _time(finding.median_us)] for finding in findings]
    return _section(title, ["case", "direction", "time"], rows)


def _failures(title: str, findings: list[Finding]) -> Section:
    rows = [[*_case(f), f.status or "", Quoted(f.reason)] for f in findings]
    return _section(title, ["case", "direction", "status", "message"], rows)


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
    return _section("Missing", ["case", "", "why"], rows)


def _section(title: str, columns: list[str], rows: list[list[str]]) -> Section:
    return Section(title, columns, rows[:_MOST_ROWS], max(0, len(rows) - _MOST_ROWS))


def _case(finding: Finding) -> list[str]:
    return [Quoted(finding.case_name), finding.direction]


def _time(time_us: float | None) -> str:
    assert time_us
    return f"{time_us:,.{max(0, 2 - math.floor(math.log10(time_us)))}f} µs"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
