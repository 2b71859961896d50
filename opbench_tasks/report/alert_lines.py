"""What is told of one alert, in a summary, an issue or the dashboard."""

import math
import re
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from opbench_tasks.report.document import Line, Link, Quoted
from opbench_tasks.wording import interval, microseconds, percent, way

if TYPE_CHECKING:
    from opbench_tasks.settings import Settings

AlertRow = dict[str, Any]  # As `opbench alerts --format json` has it.
_FAILURE = 2  # A case that fails weighs as much as one that takes twice the time.


def by_weight(alerts: Iterable[AlertRow]) -> list[AlertRow]:
    """Size and breadth in one: ten cases at 7% weigh as much as one that has doubled."""
    return sorted(alerts, key=lambda alert: -sum(map(_size, alert["cases"])))


def largest_first(alert: AlertRow) -> list[dict[str, Any]]:
    return sorted(alert["cases"], key=_size, reverse=True)


def alert_lines(alert: AlertRow, settings: "Settings") -> list[Line]:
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
    lines += [("Note: ", Quoted(alert["note"]))] * bool(alert["note"])
    command = ["opbench", "alerts", "reproduce", alert["alert_id"], "--store", settings.store]
    return [*lines, ("Reproduce: ", Quoted(shlex.join(command)))]


def case_figures(case: dict[str, Any]) -> list[str]:
    """Before, after, the change and its interval."""
    times = map(microseconds, (case["baseline_us"], case["candidate_us"]))
    return [*times, percent(case["ratio"]), interval(case["ratio_low"], case["ratio_high"])]


def _size(case: dict[str, Any]) -> float:
    return math.log(case["ratio"] or _FAILURE)
