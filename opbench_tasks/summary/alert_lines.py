"""Puts one alert into words, for a summary, an issue or the dashboard."""

import re
import shlex

from opbench_tasks.base.document import Line, Link, Quoted
from opbench_tasks.base.wording import case_title, direction_and_mode, interval, percent
from opbench_tasks.compare.metrics import ON_ACCELERATORS, Metric, result_for
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import BisectAnswer, BisectVerdict
from opbench_tasks.summary.limits import kernel_limit_percent, share_in_words
from opbench_tasks.summary.times import TimeKind, changes_of, named, time_in_words, times_of
from opbench_tasks.track.alert_rows import AlertRow
from opbench_tasks.track.alerts import Member

_VERDICTS = {
    BisectVerdict.NO_DIFFERENCE: "The ends do not differ: the case is no worse",
    BisectVerdict.GRADUAL: "No single build is confirmed as the cause, but the case got worse",
    BisectVerdict.UNCLEAR: "It is unclear whether the case got worse",
    BisectVerdict.UNFINISHED: "Unfinished (opbench bisect resumes it). It was searching",
}


def alert_lines(alert: AlertRow, settings: Settings) -> list[Line]:
    def command(name: str) -> Quoted:
        words = ["opbench", "alerts", name, alert.alert_id, "--store", settings.store]
        return Quoted(shlex.join(words))

    return [
        *alert_facts(alert, settings),
        *([("Note: ", Quoted(alert.note))] if alert.note else []),
        ("Reproduce: ", command("reproduce")),
        ("A script and a bug report: ", command("bug-report")),
    ]


def alert_facts(alert: AlertRow, settings: Settings) -> list[Line]:
    """Return the lines that suit a bug report too, since they hold no command and no note."""
    lines: list[Line] = [(f"{alert.alert_id}: ", Quoted(alert.title))]
    worst = alert.largest_first()[0]
    if worst.ratio and len({case.place for case in alert.cases}) == 1:
        lines.append((_figures(worst),))
    elif worst.ratio:
        lines.append(("Most of all ", *_case_with_figures(worst)))
    if result_for(Metric.LAUNCH, worst.metrics):
        lines.append(("What moved: ", Quoted(worst.reason)))
    # One alert may have both slower kernels and slower launches, and then shows one of each.
    others = (case for case in alert.largest_first() if case.metric != worst.metric)
    if other := next((case for case in others if case.metric in ON_ACCELERATORS), None):
        lines.append(("Also ", *_case_with_figures(other)))
    if grown := [case for case in alert.cases if case.kind]:
        case = next((case for case in grown if case.case_id == worst.case_id), grown[0])
        lines.append((Quoted(case_title(vars(case))), ": ", Quoted(case.reason)))
    lines.append(("Last good: ", Quoted(alert.last_good)))
    lines.append(("First bad: ", Quoted(alert.first_bad)))
    if alert.changed:
        lines.append(("Changed: ", Quoted(", ".join(alert.changed))))
    for name, commits in alert.commit_ranges.items():
        if name == "torch" and re.fullmatch(r"[0-9a-f.]+", commits):
            lines.append(("Commits: ", Link(f"{settings.report.repository}/compare/{commits}")))
        else:
            lines.append(("Commits: ", Quoted(f"{name} {commits}")))
    lines += [("Lead: ", Quoted(line)) for line in alert.explanation]
    for answer in alert.bisection:
        first, *rest = answer_lines(answer)
        lines += [("Bisected. ", *first), *rest]
    return lines


def answer_lines(answer: BisectAnswer) -> list[Line]:
    """Put one of a bisection's answers into words."""
    start, end, verdict = Quoted(answer.start), Quoted(answer.end), answer.verdict
    first: Line = (_VERDICTS.get(verdict, verdict), " from ", start, " to ", end)
    if verdict == BisectVerdict.FOUND:
        first = ("The first bad build is ", end, ", and the last good one ", start)
    lines = [(*first, ": ", Quoted(answer.change)) if answer.change else first]
    if verdict == BisectVerdict.FOUND and answer.untested:
        between = Quoted(", ".join(answer.untested))
        lines.append(
            ("The cause may also be a build between them that could not be run: ", between)
        )
    if verdict == BisectVerdict.NO_DIFFERENCE:
        return lines
    if re.fullmatch(r"https?://[\w.:/%~+=-]+", answer.link or ""):
        return [*lines, ("Its commits: ", Link(answer.link))]
    ranges = answer.commit_ranges.items()
    return lines + [("Its commits: ", Quoted(f"{name} {commits}")) for name, commits in ranges]


def _case_with_figures(case: Member) -> Line:
    direction = direction_and_mode(case.direction, case.mode)
    return Quoted(case.case_name), f" {direction}: {_figures(case)}"


def _figures(case: Member) -> str:
    """Give each of the case's times before and after, with its change and the interval."""
    changes, times = changes_of(vars(case)), times_of(vars(case))
    parts = []
    for change in changes:
        before, after = time_in_words(change.before_us), time_in_words(change.now_us)
        within = interval(change.ratio_low, change.ratio_high)
        figures = f"{before} before, {after} after, {percent(change.ratio)}"
        parts.append(named(change.kind, f"{figures} ({within})" if within else figures))
    compared = {change.kind for change in changes}
    for kind, time_us in times.by_kind.items() if times else ():
        parts += [] if kind in compared else [named(kind, time_in_words(time_us))]
    if times and times.kind == TimeKind.LAUNCH:
        parts.append("it has no kernel")
    if share := share_in_words(kernel_limit_percent(vars(case))):
        parts.append(f"the kernel reaches {share} of the limit")
    return "; ".join(parts)
