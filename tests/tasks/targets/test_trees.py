"""A commit is built whole and with the right packages, and the user's checkout stays as it is."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from opbench_tasks.base.errors import WorkError
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.resolve import resolve
from opbench_tasks.targets.trees import tree_target
from tests.conftest import ROOT, Environment, Repository

PROJECT = '[project]\nname = "{0}"\nversion = "1"\n[tool.setuptools]\npackages = ["{0}"]\n'


@pytest.fixture
def source(tmp_path):
    """Two commits, in which `ops.N` is 1 and then 2."""
    repository = Repository(tmp_path / "source")
    repository.commit("N = 1")
    repository.commit("N = 2")
    return repository


@pytest.fixture
def built(tmp_path):
    """Builds a ref, and gives the environment's folder."""

    def build(folder, ref, python=None, **fields):
        target = replace(tree_target(f"{folder}::{ref}"), python=python and str(python), **fields)
        with Cache(str(tmp_path / "cache")).ready(resolve(target)) as ready:
            return Path(ready.python)

    return build


def value(environment, name):
    code = f"import {name.rpartition('.')[0]}; print({name})"
    return subprocess.check_output(
        [environment / "bin/python", "-I", "-c", code], text=True
    ).strip()


def test_a_built_source_knows_its_commit_and_cannot_change_the_repository(source, built):
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=clone, capture_output=True, text=True)

    clone, refs = built(source.folder, "main~1") / "source", source.git("show-ref", "--head")
    assert git("rev-parse", "HEAD").stdout.strip() == source.git("rev-parse", "main~1")
    assert git("status", "--porcelain").stdout == ""
    assert git("checkout", "-b", "moved").returncode == 0
    assert git("push", "origin", "moved").returncode != 0
    assert source.git("show-ref", "--head") == refs


@pytest.mark.parametrize("hook", ["pre-commit", "pre-push"])
def test_a_hook_of_a_linked_worktree_leaves_it_alone(source, tmp_path, hook):
    source.git("worktree", "add", "-qb", "work", linked := tmp_path / "linked")
    script = f"""#!{sys.executable}
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.resolve import resolve
from opbench_tasks.targets.trees import tree_target
for ref in "main~1", ".":
    with Cache("{tmp_path}/cache").ready(resolve(tree_target("{linked}::" + ref))) as ready:
        print(open(ready.python + "/source/ops.py").read(), file=open("{tmp_path}/seen", "a"))
"""
    (file := source.folder / ".git/hooks" / hook).write_text(script)
    file.chmod(0o755)
    source.folder = linked
    source.write({"ops.py": "N = 3"})
    source.git("commit", "-qam", "three")
    source.git("push", "-q", tmp_path / "source", "work:pushed")
    assert (tmp_path / "seen").read_text() == "N = 1\nN = 3\n"
    assert source.git("status", "--short", "--branch") == "## work"
    assert source.git("show", "HEAD:ops.py") == "N = 3"


@pytest.mark.parametrize("lacking", ["blob:none", "tree:0"])
def test_a_partial_clone_fetches_the_baselines_files_or_says_so(source, built, tmp_path, lacking):
    source.git("config", "uploadpack.allowFilter", "true")
    for name in "online", "offline":
        source.git("clone", "-q", f"--filter={lacking}", f"file://{source.folder}", tmp_path / name)
    assert value(built(tmp_path / "online", "HEAD~1"), "ops.N") == "1"
    shutil.rmtree(source.folder)
    with pytest.raises(WorkError, match="fetch"):
        built(tmp_path / "offline", "HEAD~1")


def test_a_large_file_is_a_pointer_until_it_is_fetched(source, built, tool, tmp_path, monkeypatch):
    program = Path(tool(ROOT / ".tools/git-lfs/bin/git-lfs", "git-lfs"))
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    source.git("lfs", "install", "--skip-repo")
    source.git("lfs", "track", "*.bin")
    source.commit(**{"logo.bin": "its content"})
    shutil.move(objects := source.folder / ".git/lfs/objects", tmp_path / "objects")
    assert "oid sha256" in (built(source.folder, "main") / "source/logo.bin").read_text()
    shutil.copytree(tmp_path / "objects", objects, dirs_exist_ok=True)
    assert (built(source.folder, "main") / "source/logo.bin").read_text() == "its content"


def test_a_submodule_that_is_checked_out_later_is_built_anew(source, built, tmp_path):
    Repository(tmp_path / "inner").commit("N = 7")
    source.git("submodule", "add", "-q", tmp_path / "inner", "inner")
    source.commit()
    source.git("submodule", "deinit", "-q", "inner")
    assert not any((built(source.folder, "main") / "source/inner").iterdir())
    source.git("submodule", "update", "-q", "--init")
    assert value(built(source.folder, "main"), "inner.ops.N") == "7"


def test_each_environment_lends_its_own_packages(source, built, tmp_path):
    for version in "12":
        environment = Environment(tmp_path / f"env{version}")
        environment.install("dep", {"dep.py": f"N = {version}"})
        with pytest.MonkeyPatch.context() as patch:  # As if opbench were run in it.
            patch.setattr(sys, "executable", str(environment.python))
            assert value(built(source.folder, "main"), "dep.N") == version


def test_a_build_whose_interpreter_has_gone_is_made_again(source, built):
    python = built(source.folder, "main") / "bin/python"
    python.unlink()
    python.symlink_to("/nowhere/python")
    assert value(built(source.folder, "main"), "ops.N") == "2"


@pytest.mark.slow
def test_editable_installs_are_lent_but_the_repositorys_own_are_built(source, built, tmp_path):
    environment, dependency = Environment(tmp_path / "env"), Repository(tmp_path / "dep")
    dependency.write({"pyproject.toml": PROJECT.format("dep"), "dep/__init__.py": "N = 5"})
    own = {"python/pyproject.toml": PROJECT.format("lib"), "python/lib/__init__.py": "N = 1"}
    source.commit(**own, **{".gitignore": "*.egg-info"})
    source.write({"python/lib/__init__.py": "N = 2"})
    for folder in dependency.folder, source.folder / "python":
        environment.install_editable(folder)
    baseline = built(source.folder, "main", environment.python)
    assert (value(baseline, "dep.N"), value(baseline, "lib.N")) == ("5", "1")
    by_a_step = built(source.folder, ".", environment.python, build="true")
    assert value(by_a_step, "dep.N") == "5"


def test_a_projects_bound_on_setuptools_is_honoured(source, built, index, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    source.commit(**{"pyproject.toml": '[build-system]\nrequires = ["setuptools>=9999"]'})
    with pytest.raises(WorkError, match="setuptools>=9999"):
        built(source.folder, "main")
