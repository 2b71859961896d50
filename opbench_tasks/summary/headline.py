"""Decides how urgent a report is, and then words that as its first line."""

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

from opbench_tasks.base.verdicts import COMPARED, Verdict
from opbench_tasks.base.wording import count
from opbench_tasks.report.findings import RunReport
from opbench_tasks.track.decisions import AlertState


class Urgency(IntEnum):
    """The most urgent comes first. Good news alone is all clear."""

    ACT, WAIT, LOOK, KNOWN, CLEAR = range(5)


_LEADS = {
    Urgency.ACT: "Action needed",
    Urgency.WAIT: "Too early to say",
    Urgency.LOOK: "Worth a look",
    Urgency.KNOWN: "Nothing new to act on",
    Urgency.CLEAR: "All clear",
}


@dataclass(frozen=True)
class Headline:
    urgency: Urgency
    details: str

    @property
    def action_needed(self) -> bool:
        return self.urgency == Urgency.ACT

    @property
    def lead(self) -> str:
        return _LEADS[self.urgency]

    def __str__(self) -> str:
        return f"{self.lead}: {self.details}"


def headline_of(report: RunReport) -> Headline:
    if report.plan.failure:
        what = "the report failed" if report.plan.shards else "the run failed, and timed nothing"
        return Headline(Urgency.ACT, what)
    parts = [(urgency, words) for applies, urgency, words in _concerns(report) if applies]
    parts = parts or [(Urgency.ACT, "nothing was timed")]
    return Headline(min(urgency for urgency, _ in parts), ", ".join(words for _, words in parts))


def _concerns(report: RunReport) -> list[tuple[object, Urgency, str]]:
    """List all that a headline can say, each with whether it applies to this report."""
    act, wait, look, known, clear = Urgency
    verdicts = Counter(finding.verdict for finding in report.findings)
    compared, unsure = len(report.having(*COMPARED)), verdicts[Verdict.INCONCLUSIVE]
    failing, still_failing = verdicts[Verdict.NEWLY_FAILING], verdicts[Verdict.STILL_FAILING]
    missing, fixed, fresh = (verdicts[v] for v in (Verdict.MISSING, Verdict.FIXED, Verdict.NEW))
    broken, new = len(report.plan.broken_files), len(report.new_alerts)
    slower, suspects = (len(report.moved(Verdict.SLOWER, sure)) for sure in (True, False))
    faster, maybe_faster = (len(report.moved(Verdict.FASTER, sure)) for sure in (True, False))
    closed, still = (len(report.earlier_alerts(s)) for s in (AlertState.CLOSED, AlertState.OPEN))
    joined, cut_short = sum(report.joined.values()), len(report.cut_short)
    quiet = "no new alert" if any(f.baseline for f in report.findings) else "no suspect slower"
    is_quiet = compared and not (new or slower or suspects)
    return [
        (report.void, known, "a void run"),
        (not report.ended, wait, "the run has not ended"),
        (new, act, count(new, "new alert")),
        (slower, look, f"{slower} slower in new series"),
        (joined, look, f"{count(joined, 'case')} joined an alert"),
        (suspects, look, f"{count(suspects, 'suspect')} slower"),
        (failing, act, f"{failing} newly failing"),
        (broken, act, f"{count(broken, 'file')} failed to import"),
        (missing, act if report.ended else wait, f"{missing} missing"),
        (cut_short, act, f"{count(cut_short, 'shard')} left unconfirmed"),
        (report.restarts, look, count(len(report.restarts), "shard restart")),
        (report.unreadable, look, "not every baseline could be used"),
        (still_failing, known, f"{still_failing} still failing"),
        (is_quiet, clear, f"{quiet} among {compared} compared"),
        (unsure > compared / 2, known, f"{unsure} inconclusive"),
        (still, known, f"{count(still, 'alert')} still open"),
        (closed, clear, f"{count(closed, 'alert')} fixed"),
        (faster, clear, f"{faster} faster"),
        (maybe_faster, clear, f"{count(maybe_faster, 'suspect')} faster"),
        (fixed, clear, f"{fixed} no longer failing"),
        (fresh, clear if compared else known, count(fresh, "new case")),
    ]
