"""Makes sure that a new environment has a setuptools that can build wheels without `wheel`."""

import logging
from pathlib import Path

from packaging.version import Version

from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import pip_beside, run_for, run_pip

_OLDEST = "70.1"  # Older versions need the package `wheel`. Python 3.11's venv installs 65.5.
_VERSION = """
import importlib.metadata as m
print(next((d.version for d in m.distributions(name="setuptools")), "0"))
"""


def renew_setuptools(environment: Target, downloads: Path) -> None:
    """Upgrade the environment's setuptools if it is too old to build wheels by itself.

    A failure is only logged as a warning, since the build may not need setuptools.
    """
    found = run_for(environment, "python", [environment.interpreter(), "-c", _VERSION])
    if Version(found.splitlines()[-1]) < Version(_OLDEST):
        pip = [*pip_beside(environment), "install", "--progress-bar=off"]
        try:
            run_pip(environment, pip, f"setuptools>={_OLDEST}", cache=downloads)
        except WorkError:
            logging.getLogger("opbench").warning(
                "Cannot install setuptools>=%s; building without it", _OLDEST
            )
