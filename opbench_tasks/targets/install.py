"""Makes a resolved target's environment."""

import logging
import os
from pathlib import Path

from opbench_tasks.errors import WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import pip_install, run_for
from opbench_tasks.targets.resolve import read_commits

_log = logging.getLogger("opbench")


def install(target: Target, folder: Path) -> None:
    if target.build and read_commits(target) != target.commits:
        raise WorkError(f"target {target.name!r} cannot be built: its checkouts have moved on")
    _log.info("Installing %s", " ".join(target.requirements))
    run_for(target, "venv", [target.interpreter(), "-m", "venv", str(folder)])
    pins = folder / "pins.txt"
    pins.write_text("\n".join(target.pins))
    pip = [str(folder / "bin" / "python"), "-m", "pip", *pip_install(target)]
    run_for(target, "pip", [*pip, f"--constraint={pins}", "--", *target.requirements])
    if target.build:
        _log.info("Building %s", target.name)
        path = f"{folder / 'bin'}{os.pathsep}{target.env.get('PATH', os.environ['PATH'])}"
        activated = {"PATH": path, "VIRTUAL_ENV": str(folder)}
        command = ["sh", "-ec", target.build]
        run_for(target, "the build step", command, target.build_folder, activated)
