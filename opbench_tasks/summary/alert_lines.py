"""What is told of one alert, in a summary, an issue or the dashboard."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from opbench_tasks.summary.document import Line, Link, Quoted
from opbench_tasks.wording import interval, microseconds, percent, way

if TYPE_CHECKING:
    from opbench_tasks.settings.model import Settings

AlertRow = dict[str, Any]  # As `opbench alerts --format json` has it.
_FAILURE = 2  # A case that fails weighs as much as one that takes twice the time.
_VERDICTS = {
    "no difference": "The ends do not differ: it is no worse",
    "gradual": "No single build is confirmed, though it is worse",
    "unclear": "It is unclear whether it got worse",
    "unfinished": "Unfinished, and resumed by opbench bisect: it was searching",
}


def by_weight(alerts: Iterable[AlertRow]) -> list[AlertRow]:
    """Size and breadth in one: ten cases at 7% weigh as much as one that has doubled."""
    return sorted(alerts, key=lambda alert: -sum(map(_size, alert["cases"])))


def largest_first(alert: AlertRow) -> list[dict[str, Any]]:
    return sorted(alert["cases"], key=_size, reverse=True)


def alert_lines(alert: AlertRow, settings: "Settings") -> list[Line]:
    def command(name: str) -> Quoted:
        words = ["opbench", "alerts", name, alert["alert_id"], "--store", settings.store]
        return Quoted(shlex.join(words))

    return [
        *alert_facts(alert, settings),
        *[("Note: ", Quoted(alert["note"]))] * bool(alert["note"]),
        ("Reproduce: ", command("reproduce")),
        ("A script and a bug report: ", command("bug-report")),
    ]


def alert_facts(alert: AlertRow, settings: "Settings") -> list[Line]:
    """What holds for a reader outside the project too."""
    lines: list[Line] = [(f"{alert['alert_id']}: ", Quoted(alert["title"]))]
    worst = largest_first(alert)[0]
    named = (
        "Most of all ",
        Quoted(worst["case_name"]),
        f" {way(worst['direction'], worst['mode'])}: ",
    )
    if worst["ratio"]:
        before, after, change, within = case_figures(worst)
        figures = f"{before} before, {after} after, {change} ({within})"
        lines.append((*named, figures) if len(alert["cases"]) > 1 else (figures,))
    lines.append(("Last good: ", Quoted(alert["last_good"])))
    lines.append(("First bad: ", Quoted(alert["first_bad"])))
    for name, commits in alert["commit_ranges"].items():
        if name == "torch" and re.fullmatch(r"[0-9a-f.]+", commits):
            lines.append(("Commits: ", Link(f"{settings.report.repository}/compare/{commits}")))
        else:
            lines.append(("Commits: ", Quoted(f"{name} {commits}")))
    lines += [("Lead: ", Quoted(line)) for line in alert["explanation"]]
    for answer in alert["bisection"]:
        first, *rest = answer_lines(answer)
        lines += [("Bisected. ", *first), *rest]
    return lines


def answer_lines(answer: Mapping[str, Any]) -> list[Line]:
    """One of a bisection's answers."""
    start, end, verdict = Quoted(answer["start"]), Quoted(answer["end"]), answer["verdict"]
    first: Line = (_VERDICTS.get(verdict, verdict), " from ", start, " to ", end)
    if verdict == "found":
        first = ("The first bad build is ", end, ", and the last good one ", start)
    lines = [(*first, ": ", Quoted(answer["change"])) if answer["change"] else first]
    if verdict == "found" and answer["untested"]:
        between = Quoted(", ".join(answer["untested"]))
        lines.append(("It may also be one between them that cannot be run: ", between))
    if verdict == "no difference":
        return lines
    if re.fullmatch(r"https?://[\w.:/%~+=-]+", answer["link"] or ""):
        return [*lines, ("Its commits: ", Link(answer["link"]))]
    ranges = answer["commit_ranges"].items()
    return lines + [("Its commits: ", Quoted(f"{name} {commits}")) for name, commits in ranges]


def case_figures(case: dict[str, Any]) -> list[str]:
    """Before, after, the change and its interval."""
    times = map(microseconds, (case["baseline_us"], case["candidate_us"]))
    return [*times, percent(case["ratio"]), interval(case["ratio_low"], case["ratio_high"])]


def _size(case: dict[str, Any]) -> float:
    return math.log(case["ratio"] or _FAILURE)
