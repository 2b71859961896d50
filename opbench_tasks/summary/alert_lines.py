"""What is told of one alert, in a summary, an issue or the dashboard."""

import re
import shlex

from opbench_tasks.base.document import Line, Link, Quoted
from opbench_tasks.base.wording import (
    case_title,
    direction_and_mode,
    interval,
    microseconds,
    percent,
)
from opbench_tasks.compare.metrics import Metric, result_for
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import BisectAnswer, BisectVerdict
from opbench_tasks.track.alert_rows import AlertRow
from opbench_tasks.track.alerts import Member

_VERDICTS = {
    BisectVerdict.NO_DIFFERENCE: "The ends do not differ: it is no worse",
    BisectVerdict.GRADUAL: "No single build is confirmed, though it is worse",
    BisectVerdict.UNCLEAR: "It is unclear whether it got worse",
    BisectVerdict.UNFINISHED: "Unfinished, and resumed by opbench bisect: it was searching",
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
    """Return those of the alert's lines that hold for a reader outside the project too."""
    lines: list[Line] = [(f"{alert.alert_id}: ", Quoted(alert.title))]
    worst = alert.largest_first()[0]
    direction = direction_and_mode(worst.direction, worst.mode)
    named = "Most of all ", Quoted(worst.case_name), f" {direction}: "
    if worst.ratio:
        before, after, change, within = case_figures(worst)
        figures = f"{before} before, {after} after, {change} ({within})"
        lines.append((*named, figures) if len({c.place for c in alert.cases}) > 1 else (figures,))
    if result_for(Metric.LAUNCH, worst.metrics):
        lines.append(("What moved: ", Quoted(worst.reason)))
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
        lines.append(("It may also be one between them that cannot be run: ", between))
    if verdict == BisectVerdict.NO_DIFFERENCE:
        return lines
    if re.fullmatch(r"https?://[\w.:/%~+=-]+", answer.link or ""):
        return [*lines, ("Its commits: ", Link(answer.link))]
    ranges = answer.commit_ranges.items()
    return lines + [("Its commits: ", Quoted(f"{name} {commits}")) for name, commits in ranges]


def case_figures(case: Member) -> list[str]:
    """Return the times before and after, the change and its interval."""
    assert case.baseline_us and case.candidate_us and case.ratio
    times = map(microseconds, (case.baseline_us, case.candidate_us))
    return [*times, percent(case.ratio), interval(case.ratio_low, case.ratio_high)]
