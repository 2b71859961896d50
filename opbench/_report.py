"""`opbench report`, and the printing of a report that `opbench run` also uses."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from opbench._formats import Format, emit, print_rows, print_summary
from opbench._options import Config, FailOn, Output, StoreAt, findings_named, settings_from
from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.base.verdicts import Verdict

if TYPE_CHECKING:
    from opbench_tasks.outputs.post.posting import Posting
    from opbench_tasks.report.findings import RunReport

app = typer.Typer(rich_markup_mode=None)
_log = logging.getLogger("opbench")


@app.command()
def report(
    run_id: Annotated[str | None, Argument(help="A run's id (default: the latest run).")] = None,
    html: Annotated[Path | None, Option(metavar="DIR", help="Write the dashboard here.")] = None,
    post: Annotated[
        bool,
        Option("--post", help="Post the summary to the destinations that have not received it."),
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print what each destination would get, and send nothing.")
    ] = False,
    config: Config = None,
    store: StoreAt = None,
    fail_on: FailOn = "none",
    format: Output = Format.TABLE,
) -> None:
    """Print a run's summary, or with --format json or csv a row for each case."""
    from opbench_flows.blocks import read_block
    from opbench_tasks.outputs.post import posting as posts
    from opbench_tasks.report.assembly import read_report

    wanted = findings_named(fail_on, of_a_run=True)
    found = read_report(settings_from(config, store=store), run_id)
    if (post or dry_run) and not found.settings.destinations(found.plan.track):
        raise UsageError(f"no destination under [post] follows the track {found.plan.track}")
    if html:
        from opbench_tasks.outputs.dashboard.page import write_dashboard

        _log.info("Wrote %s", write_dashboard(found, html))
    postings = posts.post(found, read_block, dry_run) if post or dry_run else []
    if dry_run:
        _print_messages(postings, format)
    else:
        print_report(found, format)
    for why in () if post else posts.unposted(found):
        _log.warning("%s", why)
    if failures := [posting.failure for posting in postings if posting.failure]:
        raise WorkError("\n".join(failures))
    raise typer.Exit(bool(findings_of(found) & wanted))


def print_report(found: "RunReport", format: Format) -> None:
    from opbench_tasks.summary.run import summarise
    from opbench_tasks.summary.times import time_fields

    if format in (Format.TABLE, Format.MARKDOWN):
        print_summary(summarise(found), format)
    else:
        rows = [{"run_id": found.plan.run_id, **asdict(finding)} for finding in found.findings]
        rows = [row | time_fields(row) for row in rows]
        print_rows(rows, format, brief=[])
        for problem in filter(None, [*found.plan.broken_files, found.plan.failure]):
            _log.warning("%s", problem)


def findings_of(found: "RunReport") -> set[str]:
    """Return those of the report's findings that --fail-on can name."""
    kinds = {case.kind or alert.kind for alert in found.new_alerts for case in alert.cases}
    alerts = {kind.replace("failing", "failed") for kind in kinds}
    paired = {finding.verdict for finding in found.findings if finding.baseline}
    alerts |= {"failed"} if found.plan.broken_files or found.plan.failure else set()
    alerts |= {"suspect"} if found.suspects else set()
    alerts |= {"unchecked"} if found.unchecked else set()
    return alerts | (paired & {Verdict.FASTER, Verdict.INCONCLUSIVE})


def _print_messages(postings: "list[Posting]", format: Format) -> None:
    if format in (Format.JSON, Format.CSV):
        rows = [
            {"destination": p.name, "action": m.action, "sent": m.key in p.sent, "body": m.body}
            for p in postings
            for m in p.messages
        ]
        print_rows(rows, format, brief=["destination", "action", "sent", "body"])
        return
    for posting in postings:
        if not (posting.messages or posting.failure):
            emit(f"=== {posting.name}: nothing to send\n\n")
        for message in posting.messages:
            note = (
                " (already sent, and will not be sent again)" if message.key in posting.sent else ""
            )
            is_text = isinstance(message.body, str)
            body = message.body if is_text else json.dumps(message.body, indent=1)
            emit(f"=== {posting.name}: {message.action}{note}\n{body}\n\n")
