"""Bisecting and explaining from the command line, with real torch, git, builds and probes."""

import json
import re
import shlex
import subprocess

import pytest

SUITE = """
import ops

class Work(op_bench.TorchBenchmarkBase):
    def init(self):
        self.inputs = {"x": torch.rand(512, 512)}
        self.set_module_name("work")
    def forward(self, x):
        return ops.work(x)

op_bench.generate_pt_test(ONE, Work)
"""
FAST, SLOW = "def work(x): return x.neg()", "def work(x): return x.t().contiguous().t().neg()"
SLOW_TORCH = """
import torch
neg = torch.Tensor.neg
torch.Tensor.neg = lambda x: neg(x.t().contiguous().t())
"""
# The slow form takes ten times as long. A bias that outweighs the scatter saves waves.
QUICK = """
suite = "work.py"
compare = { threshold_percent = 70, installation_bias_percent = 15, memory_threshold_percent = 500 }
"""
BUILD = "python -m py_compile ops.py; cp ops.py $VIRTUAL_ENV/lib/python*/site-packages"


@pytest.fixture
def config(tmp_path, write_benchmark):
    write_benchmark(tmp_path / "work.py", SUITE)

    def write(text, processes=1):
        (tmp_path / "c.toml").write_text(f"{QUICK}timing.processes = {processes}\n{text}")
        return "--config=c.toml"

    return write


def test_bisect_builds_commits_and_steps_around_a_broken_one(
    opbench, config, repository, old_torch
):
    commits = [repository.commit(source) for source in (FAST, "broken(", FAST, SLOW)]
    repository.git("remote", "add", "origin", "https://me:hunter2@example.invalid/me/ops.git")
    (repository.folder / "ops.py").write_text("unsaved")
    flags = f"--commits={commits[0]}..HEAD", "--repo=source", f"--build={BUILD}"
    flags += (config(f"target = '{old_torch}'"),)  # It starts three times as fast.
    done = opbench("bisect", "--case=work_", *flags, "--format=json")
    [answer] = json.loads(done.stdout)
    assert (answer["last_good"], answer["first_bad"]) == (commits[2], commits[3])
    assert answer["link"] == (
        f"https://example.invalid/me/ops/compare/{commits[2][:12]}...{commits[3][:12]}"
    )
    assert f"Passing over {commits[1]}" in done.stderr and "SyntaxError" in done.stderr
    assert repository.git("status", "--short") == "M ops.py"


def test_explain_names_an_extra_copy_and_its_script_shows_it(opbench, config, tmp_path, old_torch):
    for name in "old", "new":
        (tmp_path / name).mkdir()
        (tmp_path / name / "ops.py").write_text(FAST)
    (tmp_path / "new/sitecustomize.py").write_text(SLOW_TORCH)
    targets = "".join(f"targets.{n}.env.PYTHONPATH = '{tmp_path / n}'\n" for n in ("old", "new"))
    flags = config(targets)
    text = opbench("explain", "old", "new", "--case=work_", flags, "--output=out").stdout
    assert re.search(r"An extra copy in each call, .*aten::clone > aten::copy_", text)
    assert "The cost grows with size" in text and "This script shows the slowdown" in text
    assert re.search(r"\n\. \. aten::copy_ +1 in .* differs\n", text) and "\nMKL " in text
    for side, copies in {"baseline": False, "candidate": True}.items():
        events = json.loads((tmp_path / f"out/{side}.trace.json").read_text())["traceEvents"]
        assert any(event["name"] == "aten::copy_" for event in events) == copies
    script = tmp_path / "out/reproduce.py"
    assert script.read_text() in (tmp_path / "out/report.md").read_text()
    pythons = [f"env PYTHONPATH={tmp_path / n} {shlex.quote(old_torch)}" for n in ("old", "new")]
    shown = subprocess.check_output([old_torch, script, *pythons], text=True)
    old_us, new_us = (float(line.split()[0]) for line in shown.splitlines())
    assert new_us > 2 * old_us

    config(targets, processes=2)  # With one, no difference of times could be significant.
    [row] = json.loads(
        opbench("explain", "old", "old", "--case=work_", flags, "--format=json").stdout
    )
    assert row["differences"][0].startswith("Nothing visible differs")
    assert (
        "nearest: work_" in opbench("explain", "old", "old", "--case=wrok", flags, status=2).stderr
    )


@pytest.mark.long
def test_a_night_explains_and_bisects_its_alert(
    opbench, config, repository, tmp_path, alerts_shown
):
    flags = config(
        "target = 'head'\nbisect.budget_minutes = 15\n[targets.head]\n"
        f"checkouts = 'source'\nbuild = 'cd source; {BUILD}'"
    )
    repository.commit(FAST)
    opbench("run", flags)
    commits = [repository.commit(source) for source in (FAST, SLOW)]
    summary = opbench("run", flags).stdout
    assert "Lead: An extra copy in each call" in summary
    assert f"The first bad build is {commits[1]}" in summary
    page = alerts_shown((tmp_path / "opbench-store/site/nightly/index.html").read_text())
    assert "An extra copy" in page and commits[1] in page

    alerts = json.loads(opbench("alerts", "--format=json").stdout)
    assert {answer["first_bad"] for a in alerts for answer in a["bisection"]} == {commits[1]}
    script = opbench("alerts", "script", alerts[0]["alert_id"]).stdout
    assert (
        "ops.work(" in script
        and script in opbench("alerts", "bug-report", alerts[0]["alert_id"]).stdout
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("bisect", "give an alert, or --case"),
        ("bisect --case x --targets current,current --versions 1..2", "one of"),
        ("bisect --case x --targets current", "two builds or more"),
        ("bisect --case x --targets current,nowhere", "unknown target 'nowhere'"),
        ("bisect --case x --targets current,./nowhere", "not a program"),
        ("bisect --case x --targets current,current --build make", "--build needs --commits"),
        ("bisect 12345678", "holds no run"),
        ("explain current current", "--case"),
        ("explain current current --case x --suite nowhere.py", "nowhere.py"),
    ],
)
def test_bad_usage(opbench, arguments, words):
    assert words in opbench(*arguments.split(), status=2).stderr
