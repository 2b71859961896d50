"""What the page shows of one case in the run that it reports on."""

from opbench_tasks.base.verdicts import DECIDED, Status, Verdict
from opbench_tasks.base.wording import direction_and_mode
from opbench_tasks.compare.metrics import Metric
from opbench_tasks.outputs.dashboard.lines import LABELS, Row
from opbench_tasks.report.findings import Finding
from opbench_tasks.summary.limits import limit_share, rate_in_words, share_in_words
from opbench_tasks.summary.render import plain
from opbench_tasks.summary.suspect_lines import measured_against, suspected_kind
from opbench_tasks.summary.times import changes_of, kind_of_metric, rounded_us, times_of
from opbench_tasks.track.suspects import Suspect

_COPIED = ("verdict", "confirmed", "baseline", "reason", "bound", "peak_bytes", "l2_cache")


def untimed_row(finding: Finding) -> Row:
    return {name: getattr(finding, name) for name in LABELS} | {
        "id": f"{finding.case_id}-{finding.pool}",
        "direction": direction_and_mode(finding.direction, finding.mode),
        "times": [],
        "seams": {},
    }


def finding_fields(finding: Finding) -> Row:
    """Fields without a value are left out, to keep the page small."""
    fields = vars(finding)
    row = {name: fields[name] for name in _COPIED}
    if finding.metric == Metric.MEAN and finding.verdict in DECIDED:
        del row["reason"]  # It quotes the comparison's own times. The changes say the same.
    if times := times_of(fields):
        row["now"] = [[kind, float(rounded_us(us))] for kind, us in times.by_kind.items()]
        row["total_us"] = _short(times.total_us)
    if finding.ratio:
        kind = kind_of_metric(finding.metric, fields)
        row["change"] = _change(kind, finding.ratio, finding.ratio_low, finding.ratio_high)
        row["baseline_run"] = None if finding.baseline else finding.baseline_run_id
        row["other_changes"] = [
            _change(own.kind, own.ratio, own.ratio_low, own.ratio_high)
            for own in changes_of(fields)
            if own.kind != kind
        ]
    if finding.alerted_ratio:
        ends = finding.alerted_ratio_low, finding.alerted_ratio_high
        kind = kind_of_metric(finding.alerted_metric, fields)
        row["alerted"] = _change(kind, finding.alerted_ratio, *ends)
    if share := limit_share(finding):
        row["limit"] = vars(share) | {"percent": _short(share.percent)}
        row["limit"]["words"] = share_in_words(share.percent)
    rates = {"GB/s": finding.gb_per_s, "GFLOP/s": finding.gflop_per_s}
    row["rates"] = [rate_in_words(rate, unit) for unit, rate in rates.items() if rate]
    marks = {"another output": finding.output_change, "more memory": finding.memory_change}
    marks["disagrees with its reference"] = finding.disagreement
    row["marks"] = {mark: how for mark, how in marks.items() if how}
    has_worked = finding.status in (Status.OK, Status.SKIPPED)
    row["has_failed"] = finding.verdict == Verdict.MISSING or not has_worked
    return {name: value for name, value in row.items() if value}


def suspect_fields(suspect: Suspect, finding: Finding | None) -> Row:
    if not suspect.ratio:
        return {"why": suspect.why}
    ends = suspect.ratio_low, suspect.ratio_high
    return {
        "why": suspect.why,
        "change": _change(suspected_kind(suspect, finding), suspect.ratio, *ends),
        "against": plain(measured_against(suspect, finding)),
        "against_run": suspect.good_run,
    }


def _change(kind: str, ratio: float, low: float | None, high: float | None) -> Row:
    ends = {"low": _short(low), "high": _short(high)} if low and high else {}
    return {"kind": kind, "ratio": _short(ratio), **ends}


def _short(value: float) -> float:
    """Seven digits keep the page small, and still round to the summary's percentages."""
    return float(f"{value:.7g}")
