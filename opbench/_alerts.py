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
from opbench._options import HARMS, Config, Day, Output, StoreAt, findings_named, settings_from
from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Verdict

if TYPE_CHECKING:
    from opbench_tasks.settings.model import Settings
    from opbench_tasks.store.records import DecisionKind

app = typer.Typer(rich_markup_mode=None)

AlertId = Annotated[str, Argument(metavar="ALERT", help="An id from the list.")]
Note = Annotated[str, Option(help="Why, for whoever reads it next.")]
_DATE = ["%Y-%m-%d"]


@app.callback(invoke_without_command=True)
def alerts(
    context: typer.Context,
    all: Annotated[bool, Option("--all", help="Closed and accepted alerts too.")] = False,
    track: Annotated[str | None, Option(help="Only this track.")] = None,
    since: Day = None,
    until: Day = None,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """List the open alerts; reproduce, accept or mute one; void a run; annotate a date."""
    context.obj = config, store  # They may stand before a subcommand, or after it.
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
    """Compare an alert's two builds here, on its largest cases. Exit with 1 if it shows again."""
    from opbench_tasks.cause import reproduce

    settings = _settings(context, config, store)
    compared = with_consent(settings, lambda: reproduce.reproduce(settings, alert))
    compared = replace(compared, broken_files=[])  # The alert's own cases are all that counts.
    harms = findings_named(HARMS) - {Verdict.UNCHECKED} | {Verdict.BOTH_FAILED}
    shown = print_compared(compared, format) & harms
    if not shown:
        compared.require_a_timed_case()
    raise typer.Exit(bool(shown))


@app.command()
def script(
    context: typer.Context, alert: AlertId, config: Config = None, store: StoreAt = None
) -> None:
    """Print a script that needs only torch, and shows the change."""
    from opbench_tasks.cause.bug_reports import script_of

    settings = _settings(context, config, store)
    emit(with_consent(settings, lambda: script_of(settings, alert)))


@app.command()
def bug_report(
    context: typer.Context, alert: AlertId, config: Config = None, store: StoreAt = None
) -> None:
    """Print the alert with its script, in Markdown, for whoever can mend it."""
    from opbench_tasks.cause.bug_reports import bug_report_of

    emit(bug_report_of(_settings(context, config, store), alert))


@app.command()
def accept(
    context: typer.Context,
    alert: Annotated[str, Argument(metavar="ALERT", help="An id from the list, or a run's.")],
    note: Note,
    config: Config = None,
    store: StoreAt = None,
) -> None:
    """Take as the new normal an alert's times, or those of a run's suspects from history."""
    _decide(_settings(context, config, store), "accept", alert, note)
    what = f"The suspects of run {alert} are" if "-" in alert else f"Alert {alert} is"
    emit(f"{what} accepted.\n")


@app.command()
def mute(
    context: typer.Context,
    alert: AlertId,
    until: Annotated[datetime, Option(formats=_DATE, help="The day on which it is open again.")],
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
    run_id: str,
    note: Note = "",
    config: Config = None,
    store: StoreAt = None,
) -> None:
    """Discount a bad run: it is no baseline and no history, and its alerts are withdrawn."""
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
    """Note what happened on a day. Summaries and alerts that span it show the note."""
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
        except OpbenchError as error:  # The decision stands all the same.
            logging.getLogger("opbench").warning("The dashboard was not written again: %s", error)


def _settings(context: typer.Context, config: Path | None, store: str | None) -> "Settings":
    return settings_from(config or context.obj[0], store=store or context.obj[1])
