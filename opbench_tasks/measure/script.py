"""Runs a script in a target, which needs no opbench of its own."""

import signal
from collections.abc import Sequence
from pathlib import Path

from opbench_tasks.base.children import Child
from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.target import Target, private_copy
from opbench_tasks.measure.timing import Timing


def run_script(
    target: Target,
    timing: Timing,
    file: Path,
    flags: Sequence[str],
    launcher: str = "opbench_probe.script.launch",
) -> int:
    """Have the `main` of the module `launcher` run the file, and return its exit status."""
    environment = target.environment(timing.withheld)
    if target.threads:
        environment |= {f"{library}_NUM_THREADS": str(target.threads) for library in ("OMP", "MKL")}
    with private_copy(f"from {launcher} import main\nmain()\n") as code:
        command = [target.interpreter(), str(code), str(file), *flags]
        try:
            child = Child(command, env=environment | target.env)
        except OSError as error:
            raise WorkError(f"target {target.name!r} cannot be run: {error}") from error
        try:
            status = child.process.wait()
        except KeyboardInterrupt:  # It writes out what it has timed.
            child.send(signal.SIGINT)
            child.process.wait()
            raise
        finally:
            child.kill()
    if status < 0:
        raise WorkError(f"{file} was ended by signal {-status} ({signal.strsignal(-status)})")
    return status
