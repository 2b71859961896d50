"""The command line. Each command imports its dependencies late, so that `--help` is fast."""

import atexit
import gc
import logging
import signal
import sys
from typing import Annotated

import typer

from opbench import (
    _alerts,
    _cases,
    _cause,
    _doctor,
    _drop_in,
    _fleet,
    _history,
    _ranking,
    _report,
    _stages,
    _trace,
)
from opbench._formats import emit
from opbench_probe.base.streams import forgiving_streams
from opbench_tasks.base.errors import OpbenchError

app = typer.Typer(
    help="Time PyTorch operators, keep the results as Parquet, and say what changed.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(_cases.app)
app.add_typer(_ranking.app)
app.add_typer(_report.app)
app.add_typer(_history.app)
app.add_typer(_alerts.app, name="alerts")
app.add_typer(_cause.app)
app.add_typer(_trace.app)
app.add_typer(_drop_in.app)
app.add_typer(_fleet.app)
app.add_typer(_doctor.app)
app.add_typer(_stages.app, name="stage")
_log = logging.getLogger("opbench")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        emit(f"opbench {metadata.version('opbench')}\n")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@forgiving_streams()
def main() -> None:
    _log.addHandler(logging.StreamHandler())
    _log.setLevel(logging.INFO)
    _log.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    gc.set_threshold(20_000)  # By default, collections take a quarter of the time of the imports.
    atexit.register(gc.freeze)  # Skip the garbage collections at exit, which take 0.25 s.
    try:
        app(prog_name="opbench")
    except OpbenchError as error:
        _log.error("opbench: %s", error)
        sys.exit(error.exit_status)
    except Exception:
        _log.exception("opbench: an unexpected error occurred")
        sys.exit(OpbenchError.exit_status)  # Python would exit with 1, which here means a finding.
