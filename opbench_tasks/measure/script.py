"""Runs a script in a target, which needs no opbench of its own."""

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

_LAST_OUTPUT_S = 30  # A process that has left its group may keep the pipes open.


def run_script(
    target: Target,
    timing: Timing,
    file: Path,
    flags: Sequence[str],
    launcher: str = "opbench_probe.script.launch",
) -> int:
    """Have the `main` of the module `launcher` run the file, and return its exit status."""
    environment = target.environment(timing.withheld)
    environment |= {"PYTHONIOENCODING": UTF_8, "PYTHONUNBUFFERED": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if target.threads:
        environment |= {f"{library}_NUM_THREADS": str(target.threads) for library in ("OMP", "MKL")}
    with private_copy(f"from {launcher} import main\nmain()\n") as code:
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
        except KeyboardInterrupt:  # It writes out what it has timed.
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
    """Pass on what the script prints, masked. A word waits for its end, in case it is a secret."""
    decoder, waiting = codecs.getincrementaldecoder("utf-8")("replace"), ""
    with source:
        while chunk := source.read1():
            text = waiting + decoder.decode(chunk)
            waiting = re.split(r"\s", text)[-1]
            print(masked(text.removesuffix(waiting)), end="", file=stream, flush=True)
    print(masked(waiting), end="", file=stream, flush=True)
