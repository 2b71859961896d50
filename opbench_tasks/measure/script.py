"""Runs a user's script in a target environment, which need not have opbench installed."""

import codecs
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from io import BufferedReader
from pathlib import Path
from typing import TextIO

from opbench_tasks.base.children import Child
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.secrets import masked
from opbench_tasks.measure.target import UTF_8, Target, private_copy
from opbench_tasks.measure.timing import Timing

_LAST_OUTPUT_S = 30  # A process that has left the child's group may keep the pipes open.
_MAIN = """
from opbench_probe.base.quick_imports import importing_quickly
with importing_quickly():
    from {} import main
main()
"""


def run_script(
    target: Target,
    timing: Timing,
    file: Path,
    flags: Sequence[str],
    launcher: str = "opbench_probe.script.launch",
) -> int:
    """Run the script `file` in the target, and return its exit status.

    The script is started by the `main` function of the module `launcher`. Its output is passed on
    with secrets masked.
    """
    environment = target.environment(timing.withheld)
    environment |= {"PYTHONIOENCODING": UTF_8, "PYTHONUNBUFFERED": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if target.threads:
        environment |= {f"{library}_NUM_THREADS": str(target.threads) for library in ("OMP", "MKL")}
    with private_copy(_MAIN.format(launcher)) as code:
        command = [target.interpreter(), str(code), str(file), *flags]
        try:
            child = Child(command, (), env=environment | target.own_variables(), **pipes)
        except OSError as error:
            raise WorkError(f"target {target.name!r} cannot be run: {error}") from error
        copiers = [
            threading.Thread(target=_copy, args=ends, daemon=True)
            for ends in [(child.process.stdout, sys.stdout), (child.process.stderr, sys.stderr)]
        ]
        for copier in copiers:
            copier.start()
        try:
            status = child.process.wait()
        except KeyboardInterrupt:  # Pass the interrupt on, so that the script saves its results.
            child.send(signal.SIGINT)
            child.process.wait()
            raise
        finally:
            child.kill()
            for copier in copiers:
                copier.join(_LAST_OUTPUT_S)
    if status < 0:
        raise WorkError(f"{file} was ended by signal {-status} ({signal.strsignal(-status)})")
    return status


def _copy(source: BufferedReader, stream: TextIO) -> None:
    """Copy the script's output from `source` to `stream`, masking secrets.

    An unfinished word is held back until the rest of it arrives, in case it is part of a secret.
    """
    decoder, waiting = codecs.getincrementaldecoder("utf-8")("replace"), ""
    with source:
        while chunk := source.read1():
            text = waiting + decoder.decode(chunk)
            waiting = re.split(r"\s", text)[-1]
            print(masked(text.removesuffix(waiting)), end="", file=stream, flush=True)
    print(masked(waiting), end="", file=stream, flush=True)
