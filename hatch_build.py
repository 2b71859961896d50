"""Keeps pip from replacing NumPy 1 with NumPy 2 in the environment that opbench is installed in.

pip would take the newest pandas, and with it NumPy 2. That breaks whatever was compiled for NumPy 1
and does not say so, such as torch 2.1 and 2.2. No marker can make a requirement depend on an
installed package, so the build adds the bounds.
"""

import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# pyarrow 26 does not import beside NumPy 1, and does not declare that either.
_FOR_NUMPY_1 = ["numpy<2", "pyarrow<26"]


class KeepNumpy(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if _installed("numpy").startswith("1.") or _installed("torch").startswith(("2.1.", "2.2.")):
            build_data["dependencies"] += _FOR_NUMPY_1


def _installed(package: str) -> str:
    """Return its version, or an empty string."""
    code = f"import importlib.metadata as metadata; print(metadata.version({package!r}))"
    # pip hides the environment's packages from a build by variables, which -E ignores.
    return subprocess.run([sys.executable, "-E", "-c", code], capture_output=True, text=True).stdout
