"""What a summary shows of many new cases, and what it suggests after a first run."""

import shlex
from collections import defaultdict

from opbench_tasks.base.document import Line, Quoted, Section
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.base.wording import direction_and_mode
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.summary.times import times_of

_SIZES = ("small", "medium", "large", "huge")  # The sizes of the built-in suite.
_MOST_SHOWN = 3


def by_operator(report: RunReport, findings: list[Finding], most_operators: int) -> Section:
    """Give each operator a row for each direction, with its times from small to large."""
    params = {case.case_id: case.params for case in report.plan.cases()}
    groups: dict[str, dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
    several_pools = len({finding.pool for finding in findings}) > 1
    several_devices = len({finding.device for finding in findings}) > 1
    for one in sorted(findings, key=_order):
        label = direction_and_mode(one.direction, one.mode)
        if several_pools or several_devices:
            label = Quoted(f"{label}, {one.pool if several_pools else one.device}")
        groups[one.op][label].append(one)
    rows = []
    for op in sorted(groups):
        for label, own in groups[op].items():
            cells = [
                _time_and_shape(one)
                for one in _cases_to_show(own, {one.case_id: params[one.case_id] for one in own})
            ]
            cells[1:1] = [Quoted("")] * (_MOST_SHOWN - len(cells))
            rows.append([Quoted(op), label, str(len(own)), *cells])
    shown = {*sorted(groups)[:most_operators]}
    kept = [row for row in rows if row[0] in shown]
    columns = ["operator", "direction", "cases", "from", "", "to"]
    return Section("New: times across sizes", columns, kept, left_out=len(rows) - len(kept))


def next_steps(report: RunReport) -> list[Line]:
    fresh = report.having(Verdict.NEW)
    if not fresh or report.void or report.recent.runs != [report.plan.run_id]:
        return []
    store = ["--store", report.settings.store]
    history = shlex.join(["opbench", "history", fresh[0].op, *store])
    return [
        ("Next: change your code or your torch, and run again. That run is timed beside this one",),
        ("An operator's times: ", Quoted(history)),
        ("Two builds at once: ", Quoted("opbench compare BASELINE CANDIDATE")),
    ]


def _cases_to_show(findings: list[Finding], params: dict[str, dict[str, str]]) -> list[Finding]:
    """Choose each named size's plainest case, or else the quickest, a middle and the slowest."""
    sized = [[f for f in findings if params[f.case_id].get("size") == size] for size in _SIZES]
    plainest = [min(own, key=lambda f: len(f.case_name)) for own in sized if own]
    chosen = plainest if len(plainest) > 1 else findings
    if len(chosen) <= _MOST_SHOWN:
        return chosen
    return [chosen[0], chosen[len(chosen) // 2], chosen[-1]]


def _order(finding: Finding) -> tuple[bool, float]:
    times = times_of(vars(finding))
    return finding.direction != "forward", times.total_us if times else 0


def _time_and_shape(finding: Finding) -> Quoted:
    name = finding.case_name.removeprefix(finding.op).replace(f"_{finding.device}", "", 1)
    if (shape := name.lstrip("_")) and finding.device != "cpu":
        shape = f"({shape})"  # Otherwise it would read "no kernel small".
    return Quoted(f"{times_of(vars(finding))} {shape}".rstrip())
