"""The whole of `opbench bisect`, and of the deployment that bisects alerts."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from opbench_tasks.cause import ranges
from opbench_tasks.cause.judge import Bench
from opbench_tasks.cause.search import Search, Span
from opbench_tasks.cause.subject import Subject, of_alert
from opbench_tasks.deadline import DeadlineReached, until
from opbench_tasks.errors import OpbenchError, WorkError
from opbench_tasks.measure.seats import take_seat
from opbench_tasks.measure.target import Target
from opbench_tasks.report.findings import RunReport
from opbench_tasks.report.stage import read_report
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import Answer, Decision
from opbench_tasks.store.store import Store
from opbench_tasks.summary.alert_lines import by_weight, largest_first
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.commands import run_for
from opbench_tasks.track.listing import find_alert
from opbench_tasks.wording import change_in_words

_REMOTE = re.compile(r"(?:\w+://)?(?:[^/]*@)?([\w.-]+\.\w+)(?::\d+)?[:/]([\w./~-]+?)(?:\.git)?/?")
_log = logging.getLogger("opbench")


def bisect(
    settings: Settings, subject: Subject, targets: Sequence[Target], end: datetime | None = None
) -> list[Answer]:
    """After Ctrl-C, or at the `end`, one of the answers is `unfinished`."""
    bench, timing = Bench(settings, subject, targets), subject.timing
    search = Search(bench, len(targets))
    threads = max(target.thread_count(timing) for target in targets)
    _log.info("Bisecting %s over %d builds", subject, len(targets))
    try:
        with until(end), take_seat(timing, threads, subject.case.device == "cuda"):
            spans = search.run()
        bench.forget()
    except (KeyboardInterrupt, DeadlineReached):
        spans = search.so_far()
    if not spans:
        whys = (f"{targets[build].name}: {why}" for build, why in sorted(bench.problems.items()))
        raise WorkError("\n".join(["fewer than two of the builds can run the case", *whys]))
    return [_answer(settings, subject, targets, bench, span) for span in spans]


def bisect_alerts(
    settings: Settings, alert_ids: Sequence[str], budget_minutes: float | None
) -> tuple[list[RunReport], list[str]]:
    """Returns the latest report of each track that has got an answer, and what has failed."""
    end = datetime.now(UTC) + timedelta(minutes=budget_minutes or 60 * settings.deadline_hours)
    store, tracks, failures = Store(settings.store), set(), []
    for alert_id in alert_ids:
        try:
            track, alert = find_alert(store, alert_id)
            with until(end):
                targets = ranges.between(alert.last_good, alert.first_bad)
            answers = bisect(settings, of_alert(settings, alert), targets, end)
            add_to_alert(store, alert_id, answers)
            tracks.add(track)
        except DeadlineReached:
            _log.warning("The budget is spent before alert %s", alert_id)
            continue
        except OpbenchError as error:
            failures.append(f"alert {alert_id}: {error}")
            continue
        if datetime.now(UTC) < end and any(answer.verdict == "unfinished" for answer in answers):
            raise KeyboardInterrupt
    return [read_report(settings, store.finished_runs(track)[-1]) for track in tracks], failures


def new_alerts_by_pool(settings: Settings, run_id: str) -> dict[str, list[str]]:
    """The weightiest first, each with the pool that timed its largest case."""
    report, by_pool = read_report(settings, run_id), defaultdict(list)
    for alert in by_weight(report.new_alerts):
        own = [f for f in report.findings if f.case_id == largest_first(alert)[0]["case_id"]]
        finding = next((f for f in own if f.alert_id == alert["alert_id"]), own[0])
        by_pool[finding.pool].append(alert["alert_id"])
    return by_pool


def add_to_alert(store: Store, alert_id: str, answers: list[Answer]) -> None:
    now = datetime.now(UTC)
    store.write_decision(Decision(kind="bisect", subject=alert_id, answers=answers, made_at=now))


def _answer(
    settings: Settings, subject: Subject, targets: Sequence[Target], bench: Bench, span: Span
) -> Answer:
    good, bad, row = bench.builds.get(span.good), bench.builds.get(span.bad), span.row
    commits = bad.commits_since(good) if good and bad else {}
    links = (_link(settings, bad, name, own) for name, own in commits.items() if bad)
    start, end, found = targets[span.good].name, targets[span.bad].name, span.verdict == "found"
    figures = ("ratio", "ratio_low", "ratio_high", "baseline_us", "candidate_us")
    return Answer(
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
            for build, why in sorted(bench.problems.items())
            if span.good < build < span.bad or not found
        },
        commit_ranges=commits,
        link=next(filter(None, links), None),
    )


def _link(settings: Settings, build: Build, name: str, commits: str) -> str | None:
    """To `report.repository` for torch's commits, and to a checkout's origin for its own."""
    home = settings.report.repository if name == "torch" else None
    for checkout in (path for path in build.target.checkouts if Path(path).name == name):
        command = ["git", "-C", checkout, "config", "--default=", "--get", "remote.origin.url"]
        remote = _REMOTE.fullmatch(run_for(build.target, "git", command).strip())
        home = f"https://{remote[1]}/{remote[2]}" if remote else home
    return home and f"{home}/compare/{commits}"
