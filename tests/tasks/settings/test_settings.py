import os
import sys
from pathlib import Path

import pytest

from opbench_tasks.base.errors import UsageError
from opbench_tasks.measure.timing import Timing
from opbench_tasks.settings.sources import for_workers, load_settings

ROOT = Path(__file__).parents[3]


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "conf" / "c.toml"
    path.parent.mkdir()

    def write(text, encoding="utf-8"):
        path.write_text(text, encoding=encoding)
        return path

    return write


def test_flags_win_over_the_environment_and_that_over_the_file(config, monkeypatch):
    file = config('tag = "file"\ntrack = "file"\n[timing]\nrounds = 5\nprocesses = 6')
    monkeypatch.delenv("OPBENCH_TIMING__LOCK_FOLDER")
    monkeypatch.setenv("OPBENCH_TAG", "env")
    monkeypatch.setenv("OPBENCH_TRACK", "env")
    monkeypatch.setenv("OPBENCH_TIMING__ROUNDS", "7")
    monkeypatch.setenv("OPBENCH_TIMING__CORES", "0,1")
    monkeypatch.setenv("OPBENCH_PORT", "set by Kubernetes")
    settings = load_settings(file, tag="flag", track=None, operators="mm, add")
    assert (settings.tag, settings.track) == ("flag", "env")
    assert settings.timing == Timing(rounds=7, processes=6, cores=(0, 1))
    assert settings.selection.operators == ("add", "mm")


@pytest.mark.parametrize(("name", "nearest"), [("TAGG", "tag"), ("THREADS", "timing.threads")])
def test_a_variable_that_nearly_names_a_key_is_refused(monkeypatch, name, nearest):
    monkeypatch.setenv(f"OPBENCH_{name}", "2")
    with pytest.raises(UsageError, match=f"the environment: unknown key .* nearest: {nearest}"):
        load_settings()


def test_paths_are_relative_to_where_they_were_written(config, tmp_path):
    file = config('store = "s"\nsuite = "b.py"\n[targets.old]\npython = "../env"')
    settings = load_settings(file)
    assert (settings.store, settings.suite) == (f"{tmp_path}/conf/s", (f"{tmp_path}/conf/b.py",))
    assert settings.targets["old"].python == f"{tmp_path}/env"
    assert load_settings(file, store="t").store == f"{tmp_path}/t"
    assert load_settings(config("")).store == f"{tmp_path}/opbench-store"


def test_workers_find_the_deployed_settings(config, monkeypatch):
    deployed = load_settings(config('store = "s3://b/p"\n[pools.arm]\ndevices = ["cpu"]'))
    monkeypatch.setenv("OPBENCH_CONFIG", "/only/on/the/deployers/machine")
    for name, value in for_workers(deployed).items():
        monkeypatch.setenv(name, value)
    assert load_settings() == deployed
    assert list(deployed.pools) == ["arm"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stroe = 'x'", "unknown key 'stroe'; nearest: store"),
        ("[timing]\nthread = 2", "unknown key 'timing.thread'; nearest: timing.threads"),
        ("threads = 2", "nearest: timing.threads"),
        ("[pools.a]\ndevices = []\nshard = 2", "nearest: pools.a.shards"),
        ("[timing]\nrounds = 0", "rounds must be above 0"),
        ("[timing]\nblock_ms = nan", "block_ms must be above 0"),
        ("[timing]\nrounds = 'many'", "timing.rounds: Input should be a valid integer"),
        ("[pools.opbench]\ndevices = ['cpu']", "occupy the worker that its own shards wait for"),
        (
            "pools.a = {devices = 'cpu', targets.b.python = '/b'}",
            "b overrides a target that is not under",
        ),
        ("schedules.a.cron = '0 3 * *'", "needs five fields"),
        ("schedules.a.cron = '0 25 * * *'", "Bad hour"),
        ("schedules.a = {cron = '0 3 * * *', timezone = 'Paris'}", "'Paris' is not a time zone"),
        ("schedules.a = {cron = '0 3 * * *', tga = 'long'}", "nearest: schedules.a.tag"),
        ("schedules.'My night'.cron = '0 3 * * *'", "should match pattern"),
        ("timing.l2_cache = 'cold'", "'warm' or 'flushed'"),
        ("deadline_hours = 0", "greater than 0"),
        ("[targets.a]\nrequirement = 'torch'", "nearest: targets.a.requirements"),
        ("[targets.a]\npre = true", "only to a target that has requirements"),
        ("[targets.a]\nrequirements = 't'\nindex = 'https://me:pw@host'", "netrc"),
        ("[compare.thresholds]\n'conv*' = -1", r"thresholds.conv\* must be above 0"),
        ("targets.a.env.PIP_INDEX_URL = 'https://me:pw@host'", "netrc"),
        ("targets.a.env.HF_TOKEN = 'x'", "env.HF_TOKEN holds a secret"),
        ("targets.a.env.PGPASSWORD = 'x'", "env:NAME"),
        ("targets.a.env.DATABASE_URL = 'postgresql://me:pw@host/db'", "env:NAME"),
        (
            "targets.a = {requirements = 'b', index = 'https://host/simple?token=abcdefg'}",
            "env:NAME",
        ),
        ("targets.a = {requirements = 'b', index = 'https://host/aB3dE6gH9jK2mN5p/x'}", "env:NAME"),
        ("compare.max_waves = 2", "max_waves must be 3 or more"),
        ("\ntag = short", "line 2.*put text in quotes"),
        ("[timing]\nfix_allocator = FALSE", "line 2.*lower case"),
        ("[timing]\nblock_ms = true", "line 2: timing.block_ms takes a number"),
        ("[timing]\nblock_ms = 0,5", "line 2.*decimal point"),
        ("tag = \u201clong\u201d", "line 1.*straight quotes"),
        ("tag = 'a'\n[timing]\nthreads = 1\nrounds = 0", "line 4: timing: rounds must be above"),
        ("\n[timing]\nthreads = 1\n\nrownds = 3", "line 5: unknown key"),
        ("\nmode = 'eager,jitt'", "line 2: mode: unknown mode 'jitt'; nearest: jit"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(config, text, message):
    with pytest.raises(UsageError, match=rf"c\.toml.*{message}"):
        load_settings(config(text))


def test_a_file_from_windows_is_read(config):
    assert load_settings(config('tag = "long"\r\n', "utf-8-sig")).tag == "long"
    assert load_settings(config('tag = "long"', "utf-16")).tag == "long"
    with pytest.raises(UsageError, match="line 2: is not UTF-8"):
        load_settings(config('\ntag = "längst"', "cp1252"))


def test_a_file_that_is_too_large_is_refused(config):
    with pytest.raises(UsageError, match="limit of 1 MB"):
        load_settings(config("#" * (10**6 + 1)))


def test_targets_by_name_and_by_path(config):
    file = config(f"[targets.nightly]\npython = '{sys.executable}'")
    named = load_settings(file).target_named
    assert named("nightly").interpreter() == sys.executable
    assert named(sys.prefix).interpreter() == f"{sys.prefix}/bin/python"
    with pytest.raises(UsageError, match="nearest: nightly"):
        named("nihgtly")
    with pytest.raises(UsageError, match="not a program"):
        named("./nowhere").interpreter()


def test_cores_are_chosen_among_the_allowed(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 4, 6}, raising=False)
    assert Timing().pinned_cores(2) == [4, 6]
    with pytest.raises(UsageError, match=r"only \[2, 4, 6\]"):
        Timing(cores=(1,)).pinned_cores(1)
    with pytest.raises(UsageError, match="threads is 4"):
        Timing().pinned_cores(4)
    monkeypatch.delattr(os, "sched_getaffinity")  # As on macOS.
    assert Timing().pinned_cores(1) == []


@pytest.mark.parametrize("name", ["machine", "nightly", "fleet"])
def test_the_ready_configs_load(name):
    assert load_settings(ROOT / "configs" / f"{name}.toml") != load_settings()
