"""Keeps pip from installing NumPy 2 beside a torch that cannot use it.

torch 2.1 and 2.2 need NumPy 1, but do not say so. pip would install the newest pandas, and with it
NumPy 2. No marker can make a requirement depend on torch's version, so the build adds it.
"""

import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_TORCH_VERSION = "import importlib.metadata as metadata; print(metadata.version('torch'))"


class KeepNumpy(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # pip hides the environment's packages from a build by variables, which -E ignores.
        command = [sys.executable, "-E", "-c", _TORCH_VERSION]
        torch_version = subprocess.run(command, capture_output=True, text=True).stdout
        if torch_version.startswith(("2.1.", "2.2.")):
            build_data["dependencies"].append("numpy<2")
