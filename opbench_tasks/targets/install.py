"""Creates and installs the virtual environment of a resolved target."""

import json
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.build_sources import loan_to_a_build_step
from opbench_tasks.targets.commands import pip_beside, run_for, run_pip
from opbench_tasks.targets.resolve import hashes_in
from opbench_tasks.targets.setuptools import renew_setuptools
from opbench_tasks.targets.sources import at_its_commits
from opbench_tasks.targets.tree_build import build_tree
from opbench_tasks.targets.trees import is_a_tree

_log = logging.getLogger("opbench")


def install(target: Target, folder: Path, downloads: Path) -> None:
    without_pip = ["--without-pip"] if is_a_tree(target) else []  # Leaving pip out saves seconds.
    run_for(target, "venv", [target.interpreter(), "-m", "venv", *without_pip, str(folder)])
    if target.requirements:
        _install_requirements(target, folder, downloads)
    if is_a_tree(target):
        build_tree(target, folder, downloads)
    elif target.build:
        if not target.requirements:
            _lend(target, folder)
        renew_setuptools(replace(target, python=str(folder)), downloads)
        _run_the_build_step(target, folder, downloads)


def _install_requirements(target: Target, folder: Path, downloads: Path) -> None:
    _log.info("Installing %s", " ".join(target.requirements))
    pins = folder / "pins.txt"
    pins.write_text("\n".join(target.pins))
    # Use opbench's pip, since the pip of an old Python cannot write a report.
    pip = [*pip_beside(replace(target, python=str(folder))), "install", "--progress-bar=off"]
    # The report is temporary, since it contains the index URL.
    with scratch_folder("install") as scratch:
        flags = f"--constraint={pins}", f"--report={scratch / 'report.json'}"
        run_pip(target, pip, *flags, "--", *target.requirements, cache=downloads)
        _check_hashes(target, json.loads((scratch / "report.json").read_bytes())["install"])


def _lend(target: Target, folder: Path) -> None:
    loan, own = loan_to_a_build_step(target), replace(target, python=str(folder))
    # The old setuptools that venv installs would shadow the lent one.
    if any((path / "setuptools").exists() for path in loan.paths):
        run_for(target, "pip", [own.interpreter(), "-m", "pip", "uninstall", "--yes", "setuptools"])
    loan.give_to(own)


def _run_the_build_step(target: Target, folder: Path, downloads: Path) -> None:
    _log.info("Building %s", target.name)
    path = f"{folder / 'bin'}{os.pathsep}{target.own_variables().get('PATH', os.environ['PATH'])}"
    activated = {"PATH": path, "VIRTUAL_ENV": str(folder), "PIP_CACHE_DIR": str(downloads)}
    with at_its_commits(target) as (build, build_folder):
        run_for(target, "the build step", ["sh", "-ec", build or ""], build_folder, activated)


def _check_hashes(target: Target, installed: list[dict[str, Any]]) -> None:
    """Raise if an installed file's hash differs from the one recorded when the target was resolved.

    Unrecorded file names are accepted, since a worker on another platform installs different files.
    """
    for name, sha256 in hashes_in(installed).items():
        if target.wheels.get(name, sha256) != sha256:
            raise WorkError(f"target {target.name!r}: {name} has changed since it was resolved")
