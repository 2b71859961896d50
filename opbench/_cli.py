"""The command line. Each command imports what it needs, so that `--help` is quick."""

import logging
import signal
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from opbench import _alerts, _fleet
from opbench._formats import Format, print_rows, print_summary
from opbench._options import (
    TARGET_HELP,
    Baseline,
    Config,
    Device,
    FailOn,
    Operators,
    Output,
    StoreAt,
    Suite,
    Tag,
    Target,
    Track,
    findings_named,
    settings_from,
)
from opbench_tasks.errors import OpbenchError

if TYPE_CHECKING:
    from opbench_tasks.settings import Settings

app = typer.Typer(
    help="Time PyTorch operators, keep the results as Parquet, and say what changed.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(_alerts.app, name="alerts")
app.add_typer(_fleet.app)
_MARKDOWN_ROWS = 30  # Of each verdict: a comment on a pull request holds 65,536 characters.
_log = logging.getLogger("opbench")


@app.command()
def run(
    tag: Tag = None,
    operators: Operators = None,
    device: Device = None,
    suite: Suite = None,
    config: Config = None,
    store: StoreAt = None,
    target: Target = None,
    baseline: Baseline = None,
    track: Track = None,
    resume: Annotated[
        str | None, Option(metavar="RUN_ID", help="Finish that run, from what the store holds.")
    ] = None,
    fail_on: FailOn = "none",
    format: Output = Format.TABLE,
) -> None:
    """Time cases on this machine, store the results and compare them with the last build."""
    from opbench_flows.local import run_locally

    choice = {"tag": tag, "operators": operators, "device": device, "suite": suite}
    places = {"store": store, "target": target, "baseline": baseline, "track": track}
    settings, wanted = settings_from(config, **choice, **places), findings_named(fail_on)
    run_id, failure = run_locally(settings, resume)
    try:
        found = _print_report(settings, run_id, format)
    finally:
        if failure:
            raise failure
    raise typer.Exit(bool(found & wanted))


@app.command()
def compare(
    baseline: Annotated[str, Argument(help=TARGET_HELP)],
    candidate: Annotated[str, Argument(help="Likewise. `current` is opbench's own environment.")],
    tag: Tag = None,
    operators: Operators = None,
    device: Device = None,
    suite: Suite = None,
    config: Config = None,
    threshold: Annotated[
        float | None, Option(metavar="PERCENT", help="The smallest change that counts (3).")
    ] = None,
    fail_on: FailOn = "slower,failed",
    format: Output = Format.TABLE,
) -> None:
    """Time two targets side by side on this machine, and give each case a verdict."""
    from opbench_tasks.compare.stage import compare_targets
    from opbench_tasks.report.compared import summarise_comparison

    choice = {"tag": tag, "operators": operators, "device": device, "suite": suite}
    rules, wanted = {"threshold_percent": threshold}, findings_named(fail_on)
    settings = settings_from(config, **choice, baseline=baseline, target=candidate, compare=rules)
    compared = compare_targets(
        settings.target_named(settings.baseline),
        settings.target_named(settings.target),
        settings.selection,
        settings.timing,
        settings.compare,
        settings.cache,
    )
    if format in (Format.TABLE, Format.MARKDOWN):
        most_rows = _MARKDOWN_ROWS if format is Format.MARKDOWN else None
        print_summary(summarise_comparison(compared, most_rows), format)
    else:
        print_rows(compared.as_rows(), format, brief=[])
        for broken in compared.broken_files:
            _log.warning("%s", broken)
    if compared.interrupted:
        raise KeyboardInterrupt
    found = {row.verdict.replace("candidate ", "") for row in compared.rows}
    raise typer.Exit(bool(found & wanted))


@app.command("list")
def list_cases(
    tag: Tag = None,
    operators: Operators = None,
    device: Device = None,
    suite: Suite = None,
    config: Config = None,
    target: Target = None,
    format: Output = Format.TABLE,
) -> None:
    """List the cases that a run would have."""
    from opbench_tasks.plan.discovery import discover
    from opbench_tasks.targets.resolve import resolve

    choice = {"tag": tag, "operators": operators, "device": device, "suite": suite}
    settings = settings_from(config, **choice, target=target)
    with settings.cache.ready(resolve(settings.target_named(settings.target))) as ready:
        found = discover(settings.selection, ready, settings.timing)
    rows = [asdict(case) for case in found.cases]
    for row in rows:
        del row["config_id"], row["grad_input"], row["former_op"]
    print_rows(rows, format, brief=["op", "device", "direction", "tag", "case_name"])
    for broken in found.broken_files:
        _log.warning("%s", broken)


@app.command()
def report(
    run_id: Annotated[str | None, Argument(help="By default the latest run.")] = None,
    config: Config = None,
    store: StoreAt = None,
    fail_on: FailOn = "none",
    format: Output = Format.TABLE,
) -> None:
    """Print a run's summary, or with --format json or csv a row for each case."""
    wanted = findings_named(fail_on)
    found = _print_report(settings_from(config, store=store), run_id, format)
    raise typer.Exit(bool(found & wanted))


def _print_report(settings: "Settings", run_id: str | None, format: Format) -> set[str]:
    """Returns what --fail-on can name of it."""
    from opbench_tasks.report.stage import read_report
    from opbench_tasks.report.summary import summarise

    found = read_report(settings, run_id)
    if format in (Format.TABLE, Format.MARKDOWN):
        print_summary(summarise(found), format)
    else:
        rows = [{"run_id": found.plan.run_id, **asdict(finding)} for finding in found.findings]
        print_rows(rows, format, brief=[])
        for problem in filter(None, [*found.plan.broken_files, found.plan.failure]):
            _log.warning("%s", problem)
    alerts = {"slower" if alert["kind"] == "slower" else "failed" for alert in found.new_alerts}
    paired = {finding.verdict for finding in found.findings if finding.baseline}
    alerts |= {"failed"} if found.plan.broken_files or found.plan.failure else set()
    return alerts | (paired & {"faster", "inconclusive"})


def main() -> None:
    _log.addHandler(logging.StreamHandler())
    _log.setLevel(logging.INFO)
    _log.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    try:
        app(prog_name="opbench")
    except OpbenchError as error:
        _log.error("opbench: %s", error)
        sys.exit(error.exit_status)
    except Exception:
        _log.exception("opbench: the work failed unexpectedly")
        sys.exit(OpbenchError.exit_status)  # Python's own 1 would read as a finding.
