"""Commits and the working tree as targets, with real git, builds and probes."""

import json
import sys
from pathlib import Path

import pytest

from opbench_tasks.base.errors import UsageError
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.resolve import resolve
from opbench_tasks.targets.trees import from_merge_base
from tests.conftest import Repository

QUICK = {
    "OPBENCH_TIMING__PROCESSES": "1",
    "OPBENCH_COMPARE__THRESHOLD_PERCENT": "25",
    "OPBENCH_COMPARE__INSTALLATION_BIAS_PERCENT": "5",
}
OPS = """
import time
def spin(ms):
    end = time.perf_counter() + ms / 1e3
    while time.perf_counter() < end:
        pass
def swish(): spin({})
"""
# It asks for the working tree in each way that benchmarks do.
BENCHMARK = """
import pathlib, sys, opbench
sys.path[:0] = [".", str(pathlib.Path(__file__).parent.parent), {top!r}]
from ops import {names}
for op in [{names}]:
    def make(op=op):
        return op
    make.__name__ = op.__name__
    opbench.benchmark(make)

@opbench.benchmark(tags="long")
def elsewhere():
    import absent
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The branch `work` has left `main`, which has since become slow itself."""
    repository = Repository(tmp_path)
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/b.py").write_text(BENCHMARK.format(top=str(tmp_path), names="swish"))
    repository.base = repository.commit(OPS.format(0.3))
    repository.tip = repository.commit(OPS.format(0.9))
    repository.git("checkout", "-qb", "work", repository.base)
    monkeypatch.chdir(tmp_path)
    return repository


def named(name):
    settings = load_settings(target=name)
    return settings.target_named(settings.target)


def test_a_name_that_was_a_target_still_is(project, tmp_path):
    for branch in "current", "torch", "env", "benchmarks", "origin/main":
        project.git("branch", branch, "main")
    (tmp_path / "env/bin").mkdir(parents=True)
    (tmp_path / "env/bin/python").symlink_to(sys.executable)
    assert [bool(named(name).commits) for name in ("current", "torch", "env")] == [False] * 3
    for ref in "benchmarks", "origin/main", "main~0", project.tip[:8]:
        assert [*named(ref).commits.values()] == [project.tip]
    with pytest.raises(UsageError, match="in a git repository a ref"):
        named("mian")


def test_only_a_branch_is_taken_from_its_merge_base(project):
    project.git("tag", "v1", "main")

    def baseline(name, candidate="."):
        return [*from_merge_base(named(name), named(candidate)).commits.values()]

    assert baseline("main") == [project.base]
    assert baseline("v1") == baseline("main~0") == baseline("main", "main~1") == [project.tip]


def test_a_package_is_built_once_for_each_content(project, tmp_path, tmp_path_factory):
    (tmp_path / "setup.py").write_text("import setuptools; setuptools.setup(py_modules=['ops'])")
    cache = Cache(str(tmp_path_factory.mktemp("cache")))

    def built(name):
        with cache.ready(resolve(named(name))) as ready:
            return Path(ready.python)

    uncommitted = built(".")
    assert [*uncommitted.glob("lib/*/site-packages/ops.py")]
    assert project.git("status", "--short") == "?? setup.py"
    project.commit(OPS.format(0.3))
    (tmp_path / "opbench-store").mkdir()
    (tmp_path / "opbench-store/opbench.json").write_text("{}")
    assert built("HEAD") == built(".") == uncommitted
    (tmp_path / "setup.py").unlink()
    assert not (built(".") / "source/setup.py").exists()


@pytest.mark.slow
def test_a_new_operator_hides_no_slowdown(opbench, project, tmp_path):
    (tmp_path / "ops.py").write_text(OPS.format(0.9) + "def mish(): pass\ndef broken(): 1 / 0")
    text = BENCHMARK.format(top=str(tmp_path), names="swish, mish, broken")
    (tmp_path / "benchmarks/b.py").write_text(text)
    said = opbench("compare", "main", ".", "--suite=benchmarks", status=1, env=QUICK).stdout
    assert said.startswith(
        "1 slower, 1 failing in the candidate only, 1 new, "
        "the outputs of 1 not checked (no number to compare)\n"
    )
    assert "Baseline: merge base with main" in said
    assert "ran its own commit's benchmarks/b.py" in said and "cannot import name 'mish'" in said


@pytest.mark.slow
def test_an_edited_helper_is_compared_wherever_it_lies(opbench, project, tmp_path):
    def write(ms):
        for folder in "perf", "workbench":
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / f"{folder}/{folder}_helper.py").write_text(
                f"import ops\ndef run(): ops.spin({ms})"
            )
            source = (
                f"import opbench, ops, {folder}_helper as h\n@opbench.benchmark\ndef {folder}(): "
            )
            (tmp_path / f"{folder}/b.py").write_text(source + "return lambda: h.run()")

    write(0.3)
    project.commit(OPS.format(0.3))
    write(0.9)
    flags = "--suite=perf", "--suite=workbench/b.py"
    said = opbench("compare", "HEAD", ".", *flags, status=1, env=QUICK).stdout
    assert said.startswith("2 slower, the outputs of 2 not checked (no number to compare)\n")
    assert "its own commit's perf/b.py, since the change edits perf/perf_helper.py" in said
    assert "workbench/b.py" not in said


@pytest.mark.slow
def test_commits_are_bisected_and_explained_with_no_build_command(opbench, project):
    project.git("checkout", "-q", "main")
    project.commit(OPS.format(0.9) + "# A comment.")
    flags = "--suite=benchmarks", "--case=swish", "--format=json"
    [answer] = json.loads(opbench("bisect", "--commits=HEAD~2..HEAD", *flags, env=QUICK).stdout)
    assert (answer["last_good"], answer["first_bad"]) == (project.base, project.tip)
    [row] = json.loads(opbench("explain", "HEAD~2", ".", *flags, env=QUICK).stdout)
    assert row["verdict"] == "slower"
