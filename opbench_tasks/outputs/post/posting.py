"""Posts a run's summary once to each destination, and tries again later where that failed.

A run's outcome lists the destinations that should get it. A receipt records what each has got.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import dropwhile
from typing import Any

from opbench_tasks.base.deadline import DeadlineReached, until
from opbench_tasks.base.document import Quoted
from opbench_tasks.base.errors import OpbenchError, WorkError, in_words
from opbench_tasks.outputs.post.github import GitHubSender
from opbench_tasks.outputs.post.mail import MailSender
from opbench_tasks.outputs.post.secrets import ReadBlock, Secrets
from opbench_tasks.outputs.post.sender import (
    LoginRefused,
    Message,
    News,
    Refused,
    RefusedForGood,
    Sender,
    is_news,
)
from opbench_tasks.outputs.post.slack import SlackSender
from opbench_tasks.outputs.post.webhook import WebhookSender
from opbench_tasks.report.assembly import read_report
from opbench_tasks.report.findings import RunReport
from opbench_tasks.settings.destinations import GitHub, Mail, Slack, Webhook
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import Outcome, Receipt, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.summary.render import plain
from opbench_tasks.track.alert_rows import alert_rows
from opbench_tasks.track.snapshots import read_ledger

_PATIENCE = timedelta(minutes=5)  # For one destination.
_RETRIED_FOR = timedelta(days=7)
_UNDER_WAY = "another report is posting it, or was killed while it did"
_SENDERS: dict[type, type[Sender[Any]]] = {
    Slack: SlackSender,
    GitHub: GitHubSender,
    Mail: MailSender,
    Webhook: WebhookSender,
}
_log = logging.getLogger("opbench")


@dataclass
class Posting:
    """What one destination would get, or has got."""

    name: str
    messages: list[Message] = field(default_factory=list)
    sent: list[str] = field(
        default_factory=list
    )  # The keys of the messages that were sent earlier.
    failure: str | None = None
    is_down: bool = False  # The whole destination has failed, not just one recipient.


def post(report: RunReport, read_block: ReadBlock, dry_run: bool = False) -> list[Posting]:
    names = report.settings.destinations(report.plan.track)
    return [_post_to(name, report, Secrets(read_block), dry_run) for name in names]


def post_overdue(
    settings: Settings, now: datetime, read_block: ReadBlock, but: str = ""
) -> list[Posting]:
    """Retry the posts of earlier runs, oldest first. Skip a destination once it fails again."""
    store, done = Store(settings.store), list[Posting]()
    for run_id in store.run_ids() if settings.post else ():
        if run_id == but or run_time(run_id) < now - _RETRIED_FOR:
            continue
        working = settings.post.keys() - {posting.name for posting in done if posting.is_down}
        try:
            outcome = store.read_outcome(run_id)
            if outcome and (names := sorted(working & {*_due_destinations(store, outcome, now)})):
                store.open_for_writing()  # If no receipt can be stored, it is posted hourly.
                report = read_report(settings, run_id, outcome.failure)
                done += [_post_to(name, report, Secrets(read_block), False) for name in names]
        except OpbenchError as error:
            _log.warning("%s", error)
    return done


def post_test(settings: Settings, name: str, read_block: ReadBlock) -> str | None:
    """Send the destination a test message. Return the reason if that fails."""
    destination, secrets, problems = settings.post[name], Secrets(read_block), list[Exception]()
    with _noting_failure(problems), until(datetime.now(UTC) + _PATIENCE):
        _SENDERS[type(destination)](destination, secrets.reveal).send_test()
    return plain(Quoted(secrets.hide(in_words(problems[0])))) if problems else None


def unposted(report: RunReport) -> Iterator[str]:
    """Yield a sentence for each destination to which the last attempt to post the run failed."""
    store, run_id = Store(report.settings.store), report.plan.run_id
    outcome = store.read_outcome(run_id)
    for name in outcome.post_to if outcome else ():
        if (receipt := store.read_receipt(run_id, name)) and receipt.error:
            yield f"Not posted to {name}: {receipt.error}"


def _due_destinations(store: Store, outcome: Outcome, now: datetime) -> Iterator[str]:
    for name in outcome.post_to:
        receipt = store.read_receipt(outcome.run_id, name)
        if receipt and receipt.tried_at > outcome.finished_at:
            due = bool(receipt.error) and not (receipt.is_final or _is_under_way(receipt, now))
        else:  # The run's own report may still be about to post it.
            due = outcome.finished_at + (len(outcome.post_to) + 1) * _PATIENCE < now
        if due:
            yield name


def _is_under_way(receipt: Receipt, now: datetime) -> bool:
    return receipt.is_under_way and now < receipt.tried_at + _PATIENCE


def _post_to(name: str, report: RunReport, secrets: Secrets, dry_run: bool) -> Posting:
    destination, posting = report.settings.post[name], Posting(name)
    sender = _SENDERS[type(destination)](destination, secrets.reveal)
    now, run_id, problems = datetime.now(UTC), report.plan.run_id, list[Exception]()
    receipt = Receipt(edition=report.edition, tried_at=now, error=_UNDER_WAY, is_under_way=True)
    store = None
    with _noting_failure(problems), until(now + _PATIENCE):
        try:
            opened = Store(report.settings.store)
            earlier = opened.read_receipt(run_id, name)
            news = _news(report, sender, opened)
        except OpbenchError:
            if not report.plan.failure:
                raise
            news = News(report.narrowed(destination.operators))  # The store is what has failed.
        else:
            if earlier and earlier.edition == receipt.edition:
                posting.sent, receipt.sent = [*earlier.sent], earlier.sent
            if earlier and _is_under_way(earlier, now) and not dry_run:
                raise WorkError(_UNDER_WAY)
            store = None if dry_run or run_id not in opened.run_ids() else opened
        _write_receipt(store, run_id, name, receipt)
        is_due = sender.keeps_state or is_news(news.report)
        for message in sender.messages(news) if is_due else ():
            posting.messages.append(message)
            if dry_run:
                continue
            try:
                if message.key not in receipt.sent:
                    sender.send(message)
                    if message.key:
                        receipt.sent.append(message.key)
                        _write_receipt(store, run_id, name, receipt)
            except Exception as error:
                if isinstance(error, LoginRefused) or not (
                    message.key or isinstance(error, Refused)
                ):
                    raise
                problems.append(error)
    whys = (plain(Quoted(secrets.hide(in_words(problem)))) for problem in problems)
    receipt.error = "; ".join(dict.fromkeys(whys)) or None
    lasting = [isinstance(problem, RefusedForGood | LoginRefused) for problem in problems]
    receipt.is_final, receipt.is_under_way = bool(lasting) and all(lasting), False
    _write_receipt(store, run_id, name, receipt)
    if receipt.error:
        posting.failure = f"run {run_id} was not posted to {name}: {receipt.error}"
        posting.is_down = not receipt.sent
    return posting


def _news(report: RunReport, sender: Sender[Any], store: Store) -> News:
    own, track = report.narrowed(sender.destination.operators), report.plan.track
    if not sender.keeps_state:
        outcome = store.read_outcome(report.plan.run_id)
        return News(own, reported_at=outcome.finished_at) if outcome else News(own)
    ledger = read_ledger(store, track)
    alerts = alert_rows(ledger)
    runs = [*dropwhile(lambda run: run not in ledger.decisions.void, store.finished_runs(track))]
    return News(own, own.own_alerts(alerts), {alert.alert_id for alert in alerts}, runs)


def _write_receipt(store: Store | None, run_id: str, name: str, receipt: Receipt) -> None:
    """Only warn if the receipt cannot be stored, so that the summary is still posted."""
    try:
        if store:
            store.write_receipt(run_id, name, receipt)
    except OpbenchError as error:
        _log.warning("%s", error)


@contextmanager
def _noting_failure(problems: list[Exception]) -> Iterator[None]:
    try:
        yield
    except DeadlineReached:
        problems.append(
            WorkError(f"it did not accept all messages within {_PATIENCE.seconds // 60} minutes")
        )
    except Exception as error:
        problems.append(error)
