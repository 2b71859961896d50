"""Runs the programs that look up and install a target: pip, git and its build step."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from opbench_tasks.base.children import Child
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.base.secrets import REFERENCE, masked, revealed
from opbench_tasks.measure.target import Target

_LAST_LINES = 25


def run_for(
    target: Target,
    step: str,
    command: Sequence[str],
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    timeout_s: float | None = None,
) -> str:
    """Run a command in the target's environment, and return its stdout and stderr combined.

    If the command fails, raise a WorkError that names the `step` and quotes the last lines of
    output.
    """
    with tempfile.TemporaryFile() as output:
        try:
            child = Child(
                command,
                cwd=cwd,
                env=target.environment() | _variables_at_hand(target) | dict(env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        except OSError as error:
            raise WorkError(f"target {target.name!r}: {step} cannot be run: {error}") from error
        try:
            status = child.process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise WorkError(f"target {target.name!r}: {step} took over {timeout_s} s") from None
        finally:
            child.kill()
        output.seek(0)
        words = output.read().decode(errors="replace")
    if status:
        last = "\n".join(masked(words).splitlines()[-_LAST_LINES:])
        raise WorkError(f"target {target.name!r}: {step} failed with status {status}:\n{last}")
    return words


def _variables_at_hand(target: Target) -> dict[str, str]:
    """Return the target's `env`, leaving out any `env:NAME` reference that is not set here.

    The planner resolves the targets of all pools, and may not have every pool's secrets.
    """
    variables = {}
    for name, value in target.env.items():
        with suppress(WorkError):
            variables[name] = revealed(value)
    return variables


def run_pip(target: Target, pip: Sequence[str], *arguments: str, cache: Path | None = None) -> str:
    """Run pip with the target's package indexes, and return its output.

    `pip` is the command line up to and including the subcommand, such as `install`. Downloads are
    cached only if `cache` is given.
    """
    flags = ["--no-input", "--disable-pip-version-check", *(["--pre"] if target.pre else [])]
    flags.append(f"--cache-dir={cache}" if cache else "--no-cache-dir")
    env = {}
    for flag, indexes in ("index", [target.index]), ("extra-index", target.extra_indexes):
        # A secret URL goes into the environment, because any user can read a command line.
        if any(REFERENCE.fullmatch(index or "") for index in indexes):
            name = f"PIP_{flag.upper().replace('-', '_')}_URL"
            env[name] = " ".join(revealed(index) for index in indexes if index)
        else:
            flags += [f"--{flag}-url={index}" for index in indexes if index]
    with scratch_folder("pip") as folder:
        return run_for(target, "pip", [*pip, *flags, *arguments], env=env | {"TMPDIR": str(folder)})


def pip_beside(target: Target) -> list[str]:
    """Return the command that runs opbench's pip on the target, which may have no pip itself."""
    return [sys.executable, "-m", "pip", "--python", target.interpreter()]


def git(target: Target, folder: str | Path, *arguments: str) -> str:
    return run_for(target, f"git in {folder}", ["git", "-C", str(folder), *arguments])
