"""Bisects a range of builds for one case, and describes the result."""

import logging
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from opbench_tasks.base.deadline import DeadlineReached, until
from opbench_tasks.base.errors import WorkError
from opbench_tasks.cause.judge import BisectJudge
from opbench_tasks.cause.search import BuildSpan, Search
from opbench_tasks.cause.subject import Subject
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.measure.target import Target
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import BisectAnswer, BisectVerdict
from opbench_tasks.summary.times import change_in_words
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.commands import git
from opbench_tasks.targets.nightlies import with_main_commit

_REMOTE = re.compile(r"(?:\w+://)?(?:[^/]*@)?([\w.-]+\.\w+)(?::\d+)?[:/]([\w./~-]+?)(?:\.git)?/?")
_log = logging.getLogger("opbench")


def bisect(
    settings: Settings, subject: Subject, targets: Sequence[Target], end: datetime | None = None
) -> list[BisectAnswer]:
    """Find the builds among `targets` at which the case got worse, and return an answer for each.

    If Ctrl-C or the deadline `end` stops the search, one answer is `unfinished`.
    """
    judge, timing = BisectJudge(settings, subject, targets), subject.timing
    search = Search(judge, len(targets))
    _log.info("Bisecting %s over %d builds", subject, len(targets))
    try:
        with until(end), reserve(timing, targets, subject.case.device == "cuda"):
            spans = search.run()
        judge.forget()
    except (KeyboardInterrupt, DeadlineReached):
        spans = search.so_far()
    if not spans:
        whys = (f"{targets[build].name}: {why}" for build, why in sorted(judge.problems.items()))
        raise WorkError("\n".join(["fewer than two of the builds can run the case", *whys]))
    return [_answer(settings, subject, targets, judge, span) for span in spans]


def _answer(
    settings: Settings,
    subject: Subject,
    targets: Sequence[Target],
    judge: BisectJudge,
    span: BuildSpan,
) -> BisectAnswer:
    good, bad, row = judge.builds.get(span.good), judge.builds.get(span.bad), span.row
    good, bad = (b and with_main_commit(b, settings.report.repository) for b in (good, bad))
    commits = bad.commits_since(good) if good and bad else {}
    links = (_link(settings, bad, name, own) for name, own in commits.items() if bad)
    start, end = targets[span.good].name, targets[span.bad].name
    found = span.verdict == BisectVerdict.FOUND
    figures = ("ratio", "ratio_low", "ratio_high", "baseline_us", "candidate_us")
    return BisectAnswer(
        **subject.case.labels(),
        **{name: getattr(row, name, None) for name in figures},
        verdict=span.verdict,
        last_good=start if found else None,
        first_bad=end if found else None,
        start=start,
        end=end,
        change=change_in_words(row) if row else None,
        untested={
            targets[build].name: why
            for build, why in sorted(judge.problems.items())
            if span.good < build < span.bad or not found
        },
        commit_ranges=commits,
        link=next(filter(None, links), None),
    )


def _link(settings: Settings, build: Build, name: str, commits: str) -> str | None:
    """Return a URL that shows the range `commits` of the repository `name`, or None.

    A checkout links to its origin, and torch otherwise links to `report.repository`.
    """
    url = settings.report.repository if name == "torch" else None
    for checkout in (path for path in build.target.checkouts if Path(path).name == name):
        origin = git(build.target, checkout, "config", "--default=", "--get", "remote.origin.url")
        remote = _REMOTE.fullmatch(origin.strip())
        url = f"https://{remote[1]}/{remote[2]}" if remote else url
    return url and f"{url}/compare/{commits}"
