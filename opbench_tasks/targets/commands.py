"""Runs the programs that look up and install a target: pip, git and its build step."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from opbench_tasks.base.children import Child
from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.target import Target

URL_PASSWORD = re.compile(r"(https?://)[^/\s\"]*@")
_LAST_LINES = 25


def run_for(
    target: Target,
    step: str,
    command: Sequence[str],
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    """The command's output. If it fails, the error has its last words."""
    with tempfile.TemporaryFile() as output:
        try:
            child = Child(
                command,
                cwd=cwd,
                env=target.environment() | target.env | dict(env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        except OSError as error:
            raise WorkError(f"target {target.name!r}: {step} cannot be run: {error}") from error
        try:
            status = child.process.wait()
        finally:
            child.kill()
        output.seek(0)
        words = output.read().decode(errors="replace")
    if status:
        last = URL_PASSWORD.sub(r"\1****@", "\n".join(words.splitlines()[-_LAST_LINES:]))
        raise WorkError(f"target {target.name!r}: {step} failed with status {status}:\n{last}")
    return words


def pip_install(target: Target) -> list[str]:
    """The arguments of pip that resolving and installing share."""
    return ["install", "--progress-bar=off", *pip_sources(target)]


def pip_sources(target: Target) -> list[str]:
    arguments = ["--no-input", "--disable-pip-version-check"]
    arguments += [f"--index-url={target.index}"] if target.index else []
    arguments += [f"--extra-index-url={index}" for index in target.extra_indexes]
    return [*arguments, "--pre"] if target.pre else arguments


def pip_beside(target: Target) -> list[str]:
    """opbench's own pip, working for a target that may have none."""
    return [sys.executable, "-m", "pip", "--python", target.interpreter()]


def git(target: Target, folder: str | Path, *arguments: str) -> str:
    return run_for(target, f"git in {folder}", ["git", "-C", str(folder), *arguments])
