"""Gives a new environment a setuptools that can build a wheel by itself."""

import logging
from pathlib import Path

from packaging.version import Version

from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import pip_beside, run_for, run_pip

_OLDEST = "70.1"  # Earlier ones need the package `wheel`. The venv of Python 3.11 brings 65.5.
_VERSION = """
import importlib.metadata as m
print(next((d.version for d in m.distributions(name="setuptools")), "0"))
"""


def renew_setuptools(environment: Target, downloads: Path) -> None:
    """If the index has none, the build goes on: it may need none."""
    found = run_for(environment, "python", [environment.interpreter(), "-c", _VERSION])
    if Version(found.splitlines()[-1]) < Version(_OLDEST):
        pip = [*pip_beside(environment), "install", "--progress-bar=off"]
        try:
            run_pip(environment, pip, f"setuptools>={_OLDEST}", cache=downloads)
        except WorkError:
            logging.getLogger("opbench").warning("No setuptools>=%s can be installed", _OLDEST)
