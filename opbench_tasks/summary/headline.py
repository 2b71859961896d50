"""Decides how urgent a report is, and then words that as its first line."""

from collections import Counter
from dataclasses import dataclass

from opbench_tasks.base.document import Line, Sentence
from opbench_tasks.base.verdicts import COMPARED, Status, Urgency, Verdict
from opbench_tasks.base.wording import count
from opbench_tasks.report.findings import RunReport
from opbench_tasks.summary.render import sentence, with_commas
from opbench_tasks.summary.suspect_lines import suspects_in_brief, suspects_of_run
from opbench_tasks.track.decisions import AlertState
from opbench_tasks.track.suspects import FAILURE_RATIO

_OPENINGS = {
    Urgency.ACT: "Action needed",
    Urgency.WAIT: "Too early to say",
    Urgency.LOOK: "Worth a look",
    Urgency.KNOWN: "Nothing new to act on",
    Urgency.CLEAR: "All clear",
}
_Concern = tuple[object, Urgency, str | Line]  # Whether it applies, its urgency, and its words.


@dataclass(frozen=True)
class Headline:
    urgency: Urgency
    details: Line

    @property
    def action_needed(self) -> bool:
        return self.urgency == Urgency.ACT

    @property
    def opening(self) -> str:
        return _OPENINGS[self.urgency]

    @property
    def text(self) -> Sentence:
        return sentence((f"{self.opening}: ", *self.details))


def headline_of(report: RunReport) -> Headline:
    if report.plan.failure:
        what = "the report failed" if report.plan.shards else "the run failed, and timed nothing"
        return Headline(Urgency.ACT, (what,))
    concerns = [concern for concern in _concerns(report) if concern[0]]
    lines = [(words,) if isinstance(words, str) else words for *_, words in concerns]
    return Headline(min(urgency for _, urgency, _ in concerns), with_commas(lines))


def suspects_come_first(report: RunReport) -> bool:
    """Say whether a suspect is larger than every case of the new alerts."""
    sizes = (case.ratio or FAILURE_RATIO for alert in report.new_alerts for case in alert.cases)
    return bool(report.suspects) and report.suspects[0].size > max(sizes, default=0)


def _concerns(report: RunReport) -> list[_Concern]:
    """List everything that a headline can say. Its opening words follow the most urgent item."""
    act, wait, look, known, clear = Urgency
    verdicts = Counter(finding.verdict for finding in report.findings)
    failing, still_failing = verdicts[Verdict.NEWLY_FAILING], verdicts[Verdict.STILL_FAILING]
    missing, fixed, fresh = (verdicts[v] for v in (Verdict.MISSING, Verdict.FIXED, Verdict.NEW))
    compared, skipped = len(report.having(*COMPARED)), verdicts[Verdict.SKIPPED]
    unsure, unchecked, edited = len(report.doubtful), len(report.unchecked), len(report.edited)
    broken, new = len(report.plan.broken_files), len(report.new_alerts)
    slower = 0 if report.void else len(report.moved(Verdict.SLOWER, True))
    faster, maybe_faster = (len(report.moved(Verdict.FASTER, sure)) for sure in (True, False))
    closed, still = (len(report.earlier_alerts(s)) for s in (AlertState.CLOSED, AlertState.OPEN))
    lapsed = sum(alert.has_lapsed for alert in report.earlier_alerts(AlertState.CLOSED))
    muted = sum(alert.state == AlertState.MUTED for alert in report.alerts)
    accepted = len(report.announced(AlertState.ACCEPTED))
    joined, cut_short = sum(report.joined.values()), len(report.cut_short)
    wrong = len(report.disagreeing)
    is_paired = all(f.baseline for f in report.findings if f.status == Status.OK)
    quiet = "no new alert" if any(f.baseline for f in report.findings) else "no suspect slower"
    is_quiet = compared and not (new or slower or report.suspects or accepted or report.void)
    is_empty = report.ended and not report.void and len(report.findings) == skipped
    creeping = len({(creep.case_id, creep.testbed) for creep in report.creeps})
    is_fresh = any(creep.is_fresh for creep in report.creeps)
    changes: list[_Concern] = [
        (new, act, count(new, "new alert")),
        (report.suspects, look, suspects_in_brief(suspects_of_run(report))),
    ]
    gaps = {gap.what: gap.urgency for gap in sorted(report.gaps, key=lambda a: a.urgency)}
    return [
        (report.void, known, "a void run"),
        (not report.ended, wait, "the run has not ended"),
        *(reversed(changes) if suspects_come_first(report) else changes),
        (slower, look, f"{slower} slower in new series"),
        (wrong, look, f"{count(wrong, 'variant')} not agreeing with the reference"),
        (joined, look, f"{count(joined, 'case')} joined an alert"),
        (edited, look, f"{edited} moved with a changed benchmark file"),
        (creeping, look if is_fresh else known, f"{creeping} creeping up"),
        (failing, act, f"{failing} newly failing"),
        (broken, act, f"{count(broken, 'file')} failed to import"),
        (is_empty, act, "nothing was timed"),
        (missing, act if report.ended else wait, f"{missing} missing"),
        (cut_short, act, f"{count(cut_short, 'shard')} left unconfirmed"),
        *((True, urgency, what) for what, urgency in gaps.items()),
        (report.restarts, look, count(len(report.restarts), "shard restart")),
        (report.unreadable, look, "not every baseline could be used"),
        (still_failing, known, f"{still_failing} still failing"),
        (report.unchanged, clear if is_paired else known, "the build is unchanged"),
        (is_quiet, clear, f"{quiet} among {compared} compared"),
        (unchecked, known, f"{unchecked} not timed beside the earlier build"),
        (unsure, known, f"{unsure} inconclusive"),
        (skipped, known, f"{skipped} skipped"),
        (still, known, f"{count(still, 'alert')} still open"),
        (muted, known, f"{count(muted, 'alert')} muted"),
        (accepted, known, f"{count(accepted, 'alert')} accepted"),
        (lapsed, known, f"{count(lapsed, 'alert')} closed with cases that are no longer timed"),
        (closed - lapsed, clear, f"{count(closed - lapsed, 'alert')} fixed"),
        (faster, clear, f"{faster} faster"),
        (maybe_faster, clear, f"{count(maybe_faster, 'suspect')} faster"),
        (fixed, clear, f"{fixed} no longer failing"),
        (fresh, known, count(fresh, "new case")),
    ]
