"""Records digests of variables, data files and the host, so a report can say what changed."""

from pathlib import Path

from opbench_probe.base.protocol import digest
from opbench_tasks.base.secrets import is_secret, masked
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.opening import OpenTarget

_MARK_CHARS = 4  # Four hex digits of a digest are enough to show a change.
_OF_THE_MACHINE = {
    "driver": "the GPU's driver",
    "kernel": "the system's kernel",
    "host": "the host",
}


def surroundings_of(opened: OpenTarget, timing: Timing) -> dict[str, str]:
    machine, variables = describe_machine(""), opened.ready.environment(timing.withheld)
    files = {path: own for path, own in opened.code.data.items() if not _may_hold_secrets(path)}
    values = {f"the file {masked(path)}": content for path, content in files.items()}
    values |= {words: str(machine[column]) for column, words in _OF_THE_MACHINE.items()}
    values |= {f"the variable {k}": v for k, v in variables.items() if not _is_private(k, v)}
    return {name: digest(value)[:_MARK_CHARS] for name, value in values.items()}


def _is_private(name: str, value: str) -> bool:
    """Even a short digest would help to guess a secret."""
    return is_secret(name, value) or masked(value) != value


def _may_hold_secrets(path: str) -> bool:
    name = Path(path).name
    return name.startswith(".") or name.endswith(".env") or is_secret(Path(path).stem, path)
