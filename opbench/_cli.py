"""The command line. Each command imports what it needs, so that `--help` is quick."""

import logging
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from opbench._formats import Format, print_rows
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
_log = logging.getLogger("opbench")

Tag = Annotated[str | None, Option(help="The cases' tag: short (the default), long, or all.")]
Operators = Annotated[str | None, Option(metavar="A,B", help="Only these operators.")]
Device = Annotated[str | None, Option(help="Only these devices: cpu, cuda, xpu, mps.")]
Suite = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="A benchmark file or folder, in place of the built-in suite."),
]
Config = Annotated[Path | None, Option(metavar="FILE", help="Settings in TOML.")]
StoreAt = Annotated[
    str | None, Option(metavar="PLACE", help="A folder (./opbench-store) or s3://bucket/prefix.")
]
Target = Annotated[
    str | None, Option(help="A name from the config, or the path of an interpreter or environment.")
]
Track = Annotated[str | None, Option(help="The line of builds to compare within (nightly).")]
Output = Annotated[Format, Option()]


@app.command()
def run(
    tag: Tag = None,
    operators: Operators = None,
    device: Device = None,
    suite: Suite = None,
    config: Config = None,
    store: StoreAt = None,
    target: Target = None,
    track: Track = None,
    format: Output = Format.TABLE,
) -> None:
    """Time cases on this machine, store the results and compare them with the last."""
    from opbench_flows.local import run_locally

    choice = {"tag": tag, "operators": operators, "device": device, "suite": suite}
    settings = _settings(config, **choice, store=store, target=target, track=track)
    run_id, failure = run_locally(settings)
    try:
        _print_report(settings, run_id, format)
    finally:
        if failure:
            raise failure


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

    choice = {"tag": tag, "operators": operators, "device": device, "suite": suite}
    settings = _settings(config, **choice, target=target)
    found = discover(settings.selection, settings.resolve_target(), settings.timing)
    rows = [asdict(case) for case in found.cases]
    for row in rows:
        del row["config_id"], row["grad_input"]
    print_rows(rows, format, brief=["op", "device", "direction", "tag", "case_name"])
    for broken in found.broken_files:
        _log.warning("%s failed to import: %s", broken.file, broken.error)


@app.command()
def report(
    run_id: Annotated[str | None, Argument(help="By default the latest run.")] = None,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Print a run's summary, or with --format json or csv a row for each case."""
    _print_report(_settings(config, store=store), run_id, format)


@app.command()
def deploy(
    suite: Suite = None,
    config: Config = None,
    store: StoreAt = None,
    target: Target = None,
    track: Track = None,
) -> None:
    """Create or update the work pools and deployments on the Prefect server."""
    settings = _settings(config, suite=suite, store=store, target=target, track=track)

    from opbench_flows import deployments

    for deployment, pool in deployments.deploy(settings).items():
        print(f"{deployment} runs on the pool {pool}")
    print(f"Results go to {settings.store}. Start a run: prefect deployment run opbench/full")


def _settings(config: Path | None, **flags: object) -> "Settings":
    from opbench_tasks.settings import load_settings

    return load_settings(config, **flags)


def _print_report(settings: "Settings", run_id: str | None, format: Format) -> None:
    from opbench_tasks.report.render import as_markdown, as_text
    from opbench_tasks.report.stage import read_report
    from opbench_tasks.report.summary import summarise

    found = read_report(settings, run_id)
    if format in (Format.TABLE, Format.MARKDOWN):
        print((as_text if format is Format.TABLE else as_markdown)(summarise(found)), end="")
        return
    rows = [{"run_id": found.plan.run_id, **asdict(finding)} for finding in found.findings]
    print_rows(rows, format, brief=[])
    for broken in found.plan.broken_files:
        _log.warning("%s failed to import: %s", broken.file, broken.error)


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
