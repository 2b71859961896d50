"""`opbench alerts` and its subcommands."""

import logging
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from opbench._consent import with_consent
from opbench._formats import Format, emit, print_compared, print_rows
from opbench._options import (
    DEFAULT_FAIL_ON,
    Config,
    Day,
    Output,
    StoreAt,
    findings_named,
    settings_from,
)
from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Verdict

if TYPE_CHECKING:
    from opbench_tasks.settings.model import Settings
    from opbench_tasks.store.records import DecisionKind

app = typer.Typer(rich_markup_mode=None)

AlertId = Annotated[str, Argument(metavar="ALERT", help="An alert's id, from `opbench alerts`.")]
Note = Annotated[str, Option(help="The reason, which is stored with the decision.")]
_DATE = ["%Y-%m-%d"]


@app.callback(invoke_without_command=True)
def alerts(
    context: typer.Context,
    all: Annotated[bool, Option("--all", help="Also list closed and accepted alerts.")] = False,
    track: Annotated[str | None, Option(help="Only this track.")] = None,
    since: Day = None,
    until: Day = None,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """List the open alerts; reproduce, accept or mute one; void a run; annotate a date."""
    context.obj = config, store  # These may be given before or after a subcommand.
    if context.invoked_subcommand:
        return
    from opbench_tasks.store.store import Store
    from opbench_tasks.tools.analysis.rows import run_range
    from opbench_tasks.track.decisions import AlertState
    from opbench_tasks.track.listing import list_alerts

    opened = Store(settings_from(config, store=store).store)
    shown = [*AlertState] if all else [AlertState.OPEN, AlertState.MUTED]
    found = list_alerts(opened, track, run_range(since, until))
    rows = [row.as_dict() for row in found if row.state in shown]
    if not rows and format in (Format.TABLE, Format.MARKDOWN):
        emit("No alert.\n" if all else "No open alert.\n")
        return
    brief = ["alert_id", "state", "track", "opened_at", "title", "last_good", "first_bad", "note"]
    print_rows(rows, format, brief)


@app.command()
def reproduce(
    context: typer.Context,
    alert: AlertId,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Compare an alert's two builds on this machine, using its largest changes.

    Exit with 1 if the problem shows again.
    """
    from opbench_tasks.cause import reproduce

    settings = _settings(context, config, store)
    compared = with_consent(settings, lambda: reproduce.reproduce(settings, alert))
    compared = replace(compared, broken_files=[])  # Only the alert's own cases matter here.
    failures = findings_named(DEFAULT_FAIL_ON) - {Verdict.UNCHECKED} | {Verdict.BOTH_FAILED}
    shown = print_compared(compared, format) & failures
    if not shown:
        compared.require_a_timed_case()
    raise typer.Exit(bool(shown))


@app.command()
def script(
    context: typer.Context, alert: AlertId, config: Config = None, store: StoreAt = None
) -> None:
    """Print a standalone script that reproduces an alert's change without opbench."""
    from opbench_tasks.cause.bug_reports import script_of

    settings = _settings(context, config, store)
    emit(with_consent(settings, lambda: script_of(settings, alert)))


@app.command()
def bug_report(
    context: typer.Context, alert: AlertId, config: Config = None, store: StoreAt = None
) -> None:
    """Print a bug report for an alert in Markdown, with the script that reproduces it."""
    from opbench_tasks.cause.bug_reports import bug_report_of

    emit(bug_report_of(_settings(context, config, store), alert))


@app.command()
def accept(
    context: typer.Context,
    alert: Annotated[str, Argument(metavar="ALERT", help="The id of an alert or of a run.")],
    note: Note,
    config: Config = None,
    store: StoreAt = None,
) -> None:
    """Accept an alert's times as the new normal. With a run's id, accept that run's suspects."""
    _decide(_settings(context, config, store), "accept", alert, note)
    what = f"The suspects of run {alert} are" if "-" in alert else f"Alert {alert} is"
    emit(f"{what} accepted.\n")


@app.command()
def mute(
    context: typer.Context,
    alert: AlertId,
    until: Annotated[datetime, Option(formats=_DATE, help="The day on which the alert reopens.")],
    note: Note = "",
    config: Config = None,
    store: StoreAt = None,
) -> None:
    """Keep an alert out of the summaries for a while. It is still checked each night."""
    _decide(_settings(context, config, store), "mute", alert, note, until.date())
    emit(f"Alert {alert} is muted until {until.date()}.\n")


@app.command()
def void(
    context: typer.Context,
    run_id: Annotated[str, Argument(help="The id of the run to void.")],
    note: Note = "",
    config: Config = None,
    store: StoreAt = None,
) -> None:
    """Mark a run as invalid: withdraw its alerts, and never use it as a baseline or in a trend."""
    _decide(_settings(context, config, store), "void", run_id, note)
    emit(f"Run {run_id} is void. Its rows stay in the store.\n")


@app.command()
def annotate(
    context: typer.Context,
    date: Annotated[datetime, Argument(formats=_DATE, help="A day, in UTC.")],
    note: Annotated[str, Argument(help='Such as "driver upgraded".')],
    config: Config = None,
    store: StoreAt = None,
) -> None:
    """Attach a note to a day. Summaries and alerts that cover the day show the note."""
    _decide(_settings(context, config, store), "annotate", date.date().isoformat(), note)
    emit(f"Noted on {date.date()}.\n")


def _decide(
    settings: "Settings", kind: "DecisionKind", subject: str, note: str, until: date | None = None
) -> None:
    from opbench_tasks.outputs.dashboard.page import renew_dashboard
    from opbench_tasks.store.store import Store
    from opbench_tasks.track.deciding import decide

    for track in decide(Store(settings.store), kind, subject, note, until):
        try:
            renew_dashboard(settings, track)
        except OpbenchError as error:  # The decision is already stored.
            logging.getLogger("opbench").warning("The dashboard was not updated: %s", error)


def _settings(context: typer.Context, config: Path | None, store: str | None) -> "Settings":
    return settings_from(config or context.obj[0], store=store or context.obj[1])
