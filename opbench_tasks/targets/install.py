"""Makes a resolved target's environment."""

import logging
import os
from pathlib import Path

from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import pip_install, run_for
from opbench_tasks.targets.sources import at_its_commits

_SITE = "import sysconfig; print(sysconfig.get_path('purelib'))"
_log = logging.getLogger("opbench")


def install(target: Target, folder: Path) -> None:
    with at_its_commits(target) as (build, build_folder):
        run_for(target, "venv", [target.interpreter(), "-m", "venv", str(folder)])
        if target.requirements:
            _log.info("Installing %s", " ".join(target.requirements))
            pins = folder / "pins.txt"
            pins.write_text("\n".join(target.pins))
            pip = [str(folder / "bin" / "python"), "-m", "pip", *pip_install(target)]
            run_for(target, "pip", [*pip, f"--constraint={pins}", "--", *target.requirements])
        else:  # It sees the packages of the environment that it was made from, after its own.
            lent = run_for(target, "python", [target.interpreter(), "-c", _SITE])
            own = run_for(target, "python", [str(folder / "bin" / "python"), "-c", _SITE])
            if Path(lent.splitlines()[-1], "setuptools").exists():  # venv's old one would hide it.
                pip = [str(folder / "bin" / "python"), "-m", "pip"]
                run_for(target, "pip", [*pip, "uninstall", "--yes", "setuptools"])
            Path(own.splitlines()[-1], "~lent.pth").write_text(lent.splitlines()[-1])
        if build:
            _log.info("Building %s", target.name)
            path = f"{folder / 'bin'}{os.pathsep}{target.env.get('PATH', os.environ['PATH'])}"
            activated = {"PATH": path, "VIRTUAL_ENV": str(folder)}
            run_for(target, "the build step", ["sh", "-ec", build], build_folder, activated)
