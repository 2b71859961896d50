"""The program that `opbench trace` runs in a target, to record a script or convert a profile."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import NoReturn

from opbench_probe.runtime.devices import import_back_ends
from opbench_probe.runtime.failures import failure_in_words
from opbench_probe.tracing.profiles import is_a_profile
from opbench_probe.tracing.session import trace_profile, tracing
from opbench_probe.tracing.trace_file import TraceError


def main() -> None:
    _, script, output, with_setup, *arguments = sys.argv
    path = Path(script).absolute()
    sys.argv[:] = [script, *arguments]
    import_back_ends()
    try:
        if is_a_profile(path):
            trace_profile(Path(script), output)
        else:
            sys.path.insert(0, str(path.resolve().parent))
            with tracing(output, bool(with_setup)):
                _run(path)
    except TraceError as error:
        _stop(str(error), 2)


def _run(path: Path) -> None:
    try:
        runpy.run_path(str(path), run_name="__main__")
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code not in (0, None):
            why = failure_in_words(error, str(path))
            _stop(f"{path.name} failed, so no trace was written: {why}", 3)


def _stop(message: str, status: int) -> NoReturn:
    print(f"opbench: {message}", file=sys.stderr)
    sys.exit(status)
