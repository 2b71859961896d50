"""Lets a new virtual environment fall back on the packages of the environment that created it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from opbench_probe.base.protocol import digest
from opbench_probe.importing.distributions import installed_in, is_in_a_site
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import run_for

_DESCRIBE = """
import importlib.util, json, os, sys, sysconfig
torch = importlib.util.find_spec("torch")
python, site = os.path.realpath(sys.executable), sysconfig.get_path("purelib")
print(json.dumps([python, site, sys.path[1:], torch and torch.origin]))
"""
_RUNS_CODE = re.compile(rb"^import[ \t]", re.MULTILINE)


@dataclass(frozen=True)
class Loan:
    """The packages of one environment that a new environment may import."""

    python: str
    torch_version: str | None
    paths: list[Path]
    start_files: list[Path]  # The .pth files that run code, such as an editable install's finder.
    editables: list[Path]  # The folders of the editable installs that are lent.
    own_editables: list[Path]  # Those of the project being built, which are not lent.

    @property
    def identity(self) -> str:
        """A digest of the lent paths and of the Python and torch, for a build's cache key.

        A build refers to these paths, and what it has compiled may not work with another torch.
        """
        places = [*map(str, (*self.paths, *self.start_files, *self.own_editables))]
        return digest(self.python, self.torch_version, places)

    def give_to(self, borrower: Target) -> None:
        """Write a .pth file that adds the lent packages to the borrower's import path.

        Python does not run the .pth files in a folder that is added this way, so each is run
        explicitly.
        """
        starts = (f"site.addpackage({str(f.parent)!a}, {f.name!a}, None)" for f in self.start_files)
        lines = [*map(str, self.paths), *(f"import site; {start}" for start in starts)]
        (site_of(borrower) / "~lent.pth").write_text("\n".join(lines))


def loan_from(lender: Target, is_own: Callable[[Path], bool]) -> Loan:
    """Describe the packages that the `lender` environment can make available to a new one.

    `is_own` says whether a folder belongs to the project being built; such folders are not lent.
    """
    python, _, entries, torch = _describe(lender)
    paths = [p for p in map(Path, entries) if p.exists() and (is_in_a_site(p) or not is_own(p))]
    editable = [one for path in paths for one in installed_in(path) if one.editable_folder]
    own = [one for one in editable if one.editable_folder and is_own(one.editable_folder)]
    withheld = {file for one in own for file in one.recorded_entries()}
    starts = (file for path in filter(is_in_a_site, paths) for file in sorted(path.glob("*.pth")))
    version = Path(torch).with_name("version.py") if torch else None
    return Loan(
        python,
        version.read_text(errors="replace") if version and version.exists() else None,
        paths,
        [f for f in starts if f not in withheld and _RUNS_CODE.search(f.read_bytes())],
        [one.editable_folder for one in editable if one.editable_folder and one not in own],
        [one.editable_folder for one in own if one.editable_folder],
    )


def site_of(target: Target) -> Path:
    return Path(_describe(target)[1])


def _describe(target: Target) -> tuple[str, str, list[str], str | None]:
    said = run_for(target, "python", [target.interpreter(), "-c", _DESCRIBE])
    python, site, path, torch = json.loads(said.splitlines()[-1])
    return python, site, path, torch
