"""A summary's first line, which says whether anyone must act."""

from collections import Counter

from opbench_tasks.report.findings import RunReport
from opbench_tasks.wording import count

# The most urgent first. Good news alone is all clear.
_ACT, _WAIT, _LOOK, _KNOWN, _CLEAR = _LEADS = (
    "Action needed",
    "Too early to say",
    "Worth a look",
    "Nothing new to act on",
    "All clear",
)


def action_needed(report: RunReport) -> bool:
    return first_line(report).startswith(_ACT)


def first_line(report: RunReport) -> str:
    if report.plan.failure:
        shards = report.plan.shards
        return f"{_ACT}: {'the report failed' if shards else 'the run failed, and timed nothing'}"
    parts = [(lead, text) for shown, lead, text in _parts(report) if shown]
    lead = min((lead for lead, _ in parts), key=_LEADS.index, default=_ACT)
    return f"{lead}: {', '.join(text for _, text in parts) or 'nothing was timed'}"


def _parts(report: RunReport) -> list[tuple[object, str, str]]:
    verdicts = Counter(finding.verdict for finding in report.findings)
    compared = len(report.having("slower", "faster", "same", "inconclusive"))
    broken, new = len(report.plan.broken_files), len(report.new_alerts)
    slower, suspects = (len(report.moved("slower", sure)) for sure in (True, False))
    faster, hopes = (len(report.moved("faster", sure)) for sure in (True, False))
    closed, still = (len(report.earlier_alerts(state)) for state in ("closed", "open"))
    joined, cut_short = sum(report.joined.values()), len(report.cut_short)
    quiet = "no new alert" if any(f.baseline for f in report.findings) else "no suspect slower"
    unsure = verdicts["inconclusive"]
    return [
        (report.void, _KNOWN, "a void run"),
        (not report.ended, _WAIT, "the run has not ended"),
        (new, _ACT, count(new, "new alert")),
        (slower, _LOOK, f"{slower} slower in new series"),
        (joined, _LOOK, f"{count(joined, 'case')} joined an alert"),
        (suspects, _LOOK, f"{count(suspects, 'suspect')} slower"),
        (verdicts["newly failing"], _ACT, f"{verdicts['newly failing']} newly failing"),
        (broken, _ACT, f"{count(broken, 'file')} failed to import"),
        (verdicts["missing"], _ACT if report.ended else _WAIT, f"{verdicts['missing']} missing"),
        (cut_short, _ACT, f"{count(cut_short, 'shard')} left unconfirmed"),
        (report.restarts, _LOOK, count(len(report.restarts), "shard restart")),
        (report.unreadable, _LOOK, "not every baseline could be used"),
        (verdicts["still failing"], _KNOWN, f"{verdicts['still failing']} still failing"),
        (
            compared and not (new or slower or suspects),
            _CLEAR,
            f"{quiet} among {compared} compared",
        ),
        (unsure > compared / 2, _KNOWN, f"{unsure} inconclusive"),
        (still, _KNOWN, f"{count(still, 'alert')} still open"),
        (closed, _CLEAR, f"{count(closed, 'alert')} fixed"),
        (faster, _CLEAR, f"{faster} faster"),
        (hopes, _CLEAR, f"{count(hopes, 'suspect')} faster"),
        (verdicts["fixed"], _CLEAR, f"{verdicts['fixed']} no longer failing"),
        (verdicts["new"], _CLEAR if compared else _KNOWN, count(verdicts["new"], "new case")),
    ]
