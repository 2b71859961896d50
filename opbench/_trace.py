"""`opbench trace` and `opbench.trace`, which record a model's operators as a suite."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from opbench._options import Config, Target, settings_from
from opbench_probe.tracing.profiles import is_a_profile
from opbench_probe.tracing.trace_file import TraceError, checked_output
from opbench_tasks.base.errors import UsageError, WorkError

app = typer.Typer(rich_markup_mode=None)


@app.command("trace", context_settings={"ignore_unknown_options": True})
def trace_script(
    script: Annotated[
        Path, Argument(help="A script that runs a step, or a profile's .json or .json.gz.")
    ],
    arguments: Annotated[
        list[str] | None,
        Argument(help="The script's arguments. Put -- before any flag that opbench also has."),
    ] = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="The suite to write (default: ./<script>_trace.py)."),
    ] = None,
    with_setup: Annotated[
        bool, Option("--with-setup", help="Keep the calls before the first module's forward.")
    ] = False,
    target: Target = None,
    config: Config = None,
) -> None:
    """Record the operators of a script or a profile, as a suite with call counts."""
    from opbench_tasks.measure.script import run_script
    from opbench_tasks.targets.resolve import resolve

    if not script.is_file():
        raise UsageError(f"{script} is not a file. Name the script first, and then its arguments")
    if is_a_profile(script) and (arguments or with_setup):
        extra = " ".join(arguments or ["--with-setup"])
        raise UsageError(f"{script} is a profile, which is not run, so {extra} has no meaning")
    with _as_usage_error():
        path = checked_output(output or f"{script.stem.removesuffix('.json')}_trace.py")
    settings = settings_from(config, target=target)
    before = _written_ns(path)
    flags = [str(path), "with-setup" if with_setup else "", *(arguments or [])]
    with settings.cache.ready(
        resolve(settings.target_named(settings.target), settings.cache.downloads)
    ) as ready:
        status = run_script(ready, settings.timing, script, flags, "opbench_probe.tracing.launch")
    if _written_ns(path) == before:
        # The error is already printed.
        if status in (UsageError.exit_status, WorkError.exit_status):
            raise typer.Exit(status)
        raise WorkError(f"the process of {script} ended with status {status}, and left no trace")


@contextmanager
def trace(output: str | os.PathLike[str]) -> Iterator[None]:
    """Record the operators that run in the `with` block, and write them to `output` as a suite."""
    from opbench_probe.tracing.session import tracing

    with _as_usage_error(), tracing(output):
        yield


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except TraceError as error:
        raise UsageError(str(error)) from None


def _written_ns(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
