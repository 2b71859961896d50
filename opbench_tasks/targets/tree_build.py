"""Builds a git commit or the working tree against the torch that is already installed."""

import json
import logging
import os
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from opbench_probe.base.protocol import SOURCE_FILES, SOURCE_NOTE
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import pip_beside, run_pip
from opbench_tasks.targets.lending import Loan, loan_from, site_of
from opbench_tasks.targets.resolve import is_built_in_place
from opbench_tasks.targets.setuptools import renew_setuptools
from opbench_tasks.targets.tree_files import TreeFiles, clone, tree_files


def commit_to_build(target: Target) -> str | None:
    """Return the commit to build, or None to build the working tree as it is.

    Raise WorkError if the target refers to uncommitted changes that have since been edited.
    """
    if is_built_in_place(target):
        return None
    if "+" in (commit := target.commits[Path(top_of(target)).name]):
        raise WorkError(
            f"the {target.name} cannot be built: it has changed since the target was resolved"
        )
    return commit


def top_of(target: Target) -> Path:
    folder = Path(target.build_folder or "")
    return next(top for top in map(Path, target.checkouts) if folder.is_relative_to(top))


def loan_to_a_tree(target: Target, files: TreeFiles) -> Loan:
    top = top_of(target)

    def is_own(folder: Path) -> bool:
        """Return whether the folder holds files of the project that git does not ignore.

        Being inside the repository is not enough: an environment or an ignored checkout may be
        there too.
        """
        place = folder.resolve()
        return place.is_relative_to(top) and files.has(place.relative_to(top))

    return loan_from(target, is_own)


def build_tree(target: Target, folder: Path, downloads: Path) -> None:
    """Install the target's commit or working tree into the new environment `folder`.

    Unless the target has requirements, the environment also sees the packages of the target's
    Python, except for editable installs of the working tree itself.
    """
    top, own, commit = top_of(target), replace(target, python=str(folder)), commit_to_build(target)
    files = tree_files(target, top, commit)
    loan = None if target.requirements else loan_to_a_tree(target, files)
    if loan:
        loan.give_to(own)
    lent = [str(place.resolve()) for place in loan.editables] if loan else []
    (folder / SOURCE_NOTE).write_text(json.dumps({"working_tree": str(top), "lent": lent}))
    with scratch_folder("build") as scratch:
        clone(target, top, root := scratch / top.name, commit)
        # The copy includes .git, which benchmarks may query.
        shutil.copytree(root, folder / SOURCE_FILES, symlinks=True)
        start = root / Path(target.build_folder or "").relative_to(top)
        around = [place for place in (start, *start.parents) if place.is_relative_to(root)]
        nearest = [*filter(is_a_project, around)][:1]
        if not nearest:
            places = [p for place in around for p in (place, place / "src") if p.is_dir()]
            paths = [str(folder / SOURCE_FILES / place.relative_to(root)) for place in places]
            (site_of(own) / "source.pth").write_text("\n".join(paths))
        # Projects that the user has installed as editable from the working tree are built for each
        # side too.
        editables = (
            [root / p.resolve().relative_to(top) for p in loan.own_editables] if loan else []
        )
        for project in dict.fromkeys([*nearest, *filter(is_a_project, editables)]):
            logging.getLogger("opbench").info("Building the %s", _in_words(target))
            _install(target, own, project, downloads)


def _install(target: Target, own: Target, project: Path, downloads: Path) -> None:
    """Build and install `project` into the environment `own`.

    The project's dependencies are not installed, because one of them might bring in a different
    torch.
    """
    # For build tools such as ninja.
    programs = (str(Path(one.interpreter()).parent) for one in (own, target))
    path = os.pathsep.join([*programs, target.own_variables().get("PATH", os.environ["PATH"])])
    own = replace(own, env=own.env | {"PATH": path})
    pip = [*pip_beside(own), "install", "--progress-bar=off"]
    renew_setuptools(own, downloads)
    named = _pyproject(project).get("build-system", {}).get("requires", [])
    if tools := [text for text in named if text != "wheel" and Requirement(text).name != "torch"]:
        run_pip(own, pip, "--", *tools, cache=downloads)
    run_pip(own, pip, "--no-build-isolation", "--no-deps", "--ignore-installed", str(project))


def _in_words(target: Target) -> str:
    return target.name if " " in target.name else f"commit {target.name}"


def is_a_project(folder: Path) -> bool:
    return (folder / "setup.py").exists() or bool(
        _pyproject(folder).keys() & {"project", "build-system"}
    )


def _pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}
    except ValueError as error:
        raise WorkError(f"pyproject.toml cannot be read: {error}") from None
