"""What a store may have a machine run."""

import io
from dataclasses import replace

import pytest

from opbench_tasks.base.errors import UsageError
from opbench_tasks.measure.target import ExpectedBuild, Target
from opbench_tasks.pipeline.open_baselines import open_baseline
from opbench_tasks.pipeline.shard import run_shard
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.settings.trust import NotTrusted, require_trusted
from opbench_tasks.store.store import Store

ENTRY = {
    "requirements": [
        "Torch>=2",
        "git+https://host/ops.git@main",
        "/dist/my_ops-2-py3-none-any.whl",
    ],
    "index": "https://host/simple",
    "build": "make",
    "env": {"A": "1"},
}


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("OPBENCH_CACHE__FOLDER", str(tmp_path / "cache"))
    return load_settings(store=str(tmp_path / "store"), targets={"t": ENTRY}, suite=[str(tmp_path)])


@pytest.fixture
def stored(settings):
    """As an earlier night has resolved it."""
    requirements = "torch==1.13.0+cpu", "ops @ git+https://host/ops.git@0123abc"
    requirements += ("my-ops @ file:///dist/my_ops-1-py3-none-any.whl#sha256=0a",)
    versions = {"pins": ("torch==1.13.0+cpu # 0a",), "commits": {"ops": "0123abc+45"}}
    return replace(settings.target_named("t"), requirements=requirements, **versions)


def test_other_versions_of_a_named_target_are_run_here_even_once_it_is_not_named(settings, stored):
    without = load_settings()
    with pytest.raises(NotTrusted, match="build = 'make'"):
        require_trusted(without, [stored])
    require_trusted(settings, [stored, replace(stored, requirements=("torch==1",)), Target()])
    require_trusted(without, [stored])


@pytest.mark.parametrize(
    "change",
    [
        {"build": "make; other"},
        {"build_folder": "/other"},
        {"python": "/other"},
        {"env": {"A": "1", "LD_PRELOAD": "/other"}},
        {"index": "https://other/simple"},
        {"extra_indexes": ("https://other/simple",)},
        {"checkouts": ("/other",)},
        {"requirements": ("other==1",)},
        {"requirements": ("ops @ git+https://host/ops.git@/../other.git@0123abc",)},
        {"requirements": ("ops @ git+https://host/ops.git@refs/other",)},
        {"pins": ("--index-url https://other",)},
        {"pins": ("torch==1\ntorch @ https://other",)},
        {"commits": {"ops": "--other"}},
        {"expected": ExpectedBuild("", {}, "../../other")},
    ],
)
def test_any_other_change_is_refused(settings, stored, change):
    with pytest.raises(UsageError, match="other"):
        require_trusted(settings, [replace(stored, **change)])


def test_a_file_must_be_of_the_suite_and_not_of_the_store(settings, tmp_path):
    require_trusted(settings, files=["opbench_suite/a.py", str(tmp_path / "pt/a_test.py")])
    for file in "../a.py", "/a.py", f"{tmp_path}/../a.py", f"{settings.store}/a.py":
        with pytest.raises(NotTrusted, match="the benchmark file"):
            require_trusted(settings, files=[file])


def test_a_shard_runs_no_stored_command_as_its_target_or_its_baseline(settings, add_run, tmp_path):
    target = Target(build=f"touch {tmp_path}/ran", build_folder=str(tmp_path))
    run_id = add_run(store := Store(settings.store), {"a": None}, plan={"target": target})
    with pytest.raises(NotTrusted):
        run_shard(settings, run_id, 0)
    problem = open_baseline(settings, store.read_plan(run_id), target, None).problem
    assert "not in your settings, so it was not run" in problem
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("command", ["alerts reproduce", "alerts script", "bisect", "explain"])
def test_a_person_is_shown_a_stored_command_and_it_runs_only_if_they_agree(
    track, opbench, tmp_path, monkeypatch, command
):
    monkeypatch.setenv("OPBENCH_CACHE__FOLDER", str(tmp_path / "cache"))
    track.settings = track.settings.overridden(explain={"budget_minutes": 0})
    build = f"touch {tmp_path}/ran; false # \x1b[2K"
    plain = track.target
    track.target = lambda name: replace(plain(name), build=build, commits={"": name})
    track.night({"a": 10})
    [alert] = track.night({"a": 20}).new_alerts
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    said = opbench(*command.split(), alert.alert_id, "--store=.", status=2).stderr
    assert f"touch {tmp_path}/ran" in said and "\x1b" not in said and "[y/N]" in said
    assert not (tmp_path / "ran").exists()
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    opbench(*command.split(), alert.alert_id, "--store=.", status=3)
    assert (tmp_path / "ran").exists()
