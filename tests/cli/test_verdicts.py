"""Comparisons and alerts from the command line, with real torch, installs and probes."""

import json
import re
import shlex
from pathlib import Path

import pandas
import pytest

from opbench_tasks.base.cases import BrokenFile
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.gate import two_targets
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.builds import Build

# Work that takes a set time, whatever the machine's mood.
SUITE = """
class Work(op_bench.TorchBenchmarkBase):
    def init(self, op_func):
        self.op_func = op_func
    def forward(self):
        self.op_func()

def spin(ms):
    end = time.perf_counter() + ms / 1e3
    while time.perf_counter() < end:
        pass

from ops import BAD
ops = {
    "slows|": lambda: spin(0.6 if BAD else 0.3),
    "steady": lambda: spin(0.3),
    "threaded": lambda: spin(0.6 / torch.get_num_threads()),
    "breaks": lambda: spin(0.3 / (not BAD)),
}
ops = [{"op_name": name, "op_func": function} for name, function in ops.items()]
op_bench.generate_pt_tests_from_op_list(ops, ONE, Work)
"""
# A bias that outweighs the scatter lets one process a side decide in the fewest waves.
QUICK = """
suite = "work.py"
timing.processes = 1
explain.budget_minutes = 0
compare.threshold_percent = 25
compare.installation_bias_percent = 5
"""


@pytest.fixture
def library(tmp_path, write_benchmark):
    """An author's two source folders, and the flag for the config that lies beside them."""
    home = tmp_path / "library"
    write_benchmark(home / "work.py", SUITE)
    for name, bad in {"old": False, "new": True}.items():
        (home / name).mkdir()
        (home / name / "ops.py").write_text(f"BAD = {bad}")
    new = "{env.PYTHONPATH = 'new', threads = 2, packages = 'numpy'}"
    (home / "c.toml").write_text(f"{QUICK}targets.old.env.PYTHONPATH = 'old'\ntargets.new = {new}")
    return "--config=library/c.toml"


def test_compare_needs_no_server_and_no_store(opbench, tmp_path, library):
    done = opbench("compare", "old", "new", library, "--format=json", status=1)
    rows = {row["op"]: row for row in json.loads(done.stdout)}
    assert {op: row["verdict"] for op, row in rows.items()} == {
        "slows|": "slower",
        "steady": "same",
        "threaded": "faster",
        "breaks": "candidate failed",
    }
    slow = rows["slows|"]
    assert 1.5 < slow["ratio_low"] < slow["ratio"] < slow["ratio_high"] < 2.5
    assert len(set(slow["wave_ids"])) >= 3 and "numpy" in slow["candidate"]
    assert "ZeroDivisionError" in rows["breaks"]["reason"]
    assert [path.name for path in tmp_path.iterdir()] == ["library"]
    left = {path.name for path in (tmp_path / "library").iterdir()}
    assert left <= {"c.toml", "work.py", "old", "new", "__pycache__"}

    text = opbench("compare", "old", "old", library, "--case=steady_", "--format=markdown").stdout
    assert text.startswith("# 1 same, the outputs of 1 not checked (no number to compare)\n")
    assert "| `steady_` | forward | 3" in text


EFFECTS = """
class Effect(op_bench.TorchBenchmarkBase):
    def init(self, op_func):
        self.op_func, self.inputs = op_func, {"x": torch.rand(256, 256)}
    def forward(self, x):
        return self.op_func(x)

BAD = "BAD" in os.environ
ops = {
    "cheats": lambda x: x[:] if BAD else x.sort().values,
    "hoards": lambda x: (x.repeat(4, 1)[:256] if BAD else x).neg(),
    "draws": lambda x: [torch.rand(BAD + 1), torch.rand_like(x)][1],
    "empty": lambda x: [x * BAD, torch.empty_like(x)][1],
    "per_process": lambda x: x + os.getpid(),
}
ops = [{"op_name": name, "op_func": function} for name, function in ops.items()]
op_bench.generate_pt_tests_from_op_list(ops, ONE, Effect)
"""


def test_compare_says_when_the_output_or_the_memory_differs(opbench, tmp_path, write_benchmark):
    write_benchmark(tmp_path / "work.py", EFFECTS)
    (tmp_path / "c.toml").write_text(QUICK + "compare.max_waves = 3\ntargets.mine.env.BAD = 1")
    flags = "current", "mine", "--config=c.toml", "--fail-on=wrong"
    text = opbench("compare", *flags, status=1).stdout
    assert text.startswith("1 with another output, 1 with more memory")
    assert re.search(r"cheats_ +forward +-\d+% +output differs in 65,\d+ of 65,536 values", text)
    assert re.search(r"hoards_ .* peak memory 262.1 kB before, 1.311 MB after", text)
    assert "\nFaster\n" not in text


def test_three_nights_of_the_latest_build(opbench, tmp_path, write_benchmark, index, old_torch):
    write_benchmark(tmp_path / "work.py", SUITE)
    (tmp_path / "c.toml").write_text(
        f"{QUICK}target = 'latest'\noperators = 'slows|,breaks'\n"
        "cache = {folder = 'cache', limit_gb = 0}\n"
        "[targets.latest]\nrequirements = 'ops'\nindex = 'index'\npackages = 'ops'\n"
        f"python = '{old_torch}'"
    )
    packages = Path(old_torch).parents[1] / "lib/python3.9/site-packages"

    def night(version, bad, status=0):
        # The package brings a torch with it, and one that starts fast.
        index.add("ops", version, f"BAD = {bad}", files={"t.pth": str(packages)})
        return opbench("run", "--config=c.toml", "--fail-on=slower", status=status).stdout

    first = night("1", False)  # Its torch lies outside the environment, and may change.
    assert first.startswith("Worth a look: the build could not be kept, 2 new cases\n")
    assert "does not fit under cache.limit_gb" in first
    summary = night("2", True, status=1)
    assert summary.startswith("Action needed: 2 new alerts, 1 newly failing, the build could not")
    alerts = {row["kind"]: row for row in json.loads(opbench("alerts", "--format=json").stdout)}
    for alert in alerts["slower"], alerts["failing"]:
        assert alert["last_good"].endswith("ops 1") and alert["first_bad"].endswith("ops 2")
    slower = alerts["slower"]["alert_id"]
    command = re.search(rf"opbench (alerts reproduce {slower} .*)", summary)[1]
    again = opbench(*shlex.split(command), "--config=c.toml", "--format=json", status=1)
    assert [(r["op"], r["verdict"]) for r in json.loads(again.stdout)] == [("slows|", "slower")]
    opbench("alerts", "accept", alerts["failing"]["alert_id"], "--note", "=known")
    opbench("alerts", "mute", alerts["slower"]["alert_id"], "--until", "2999-01-01")
    assert opbench("alerts").stdout.splitlines()[1].split()[1] == "muted"

    (index.folder / "ops/ops-1-py3-none-any.whl").unlink()  # Only the cache has it now.
    assert "1 alert fixed" in night("3", False)
    assert opbench("alerts").stdout == "No open alert.\n"
    assert "'=known" in opbench("alerts", "--all", "--format=csv").stdout

    rows = pandas.read_parquet(tmp_path / "opbench-store/comparisons").query("op == 'slows|'")
    assert list(zip(rows.role, rows.verdict, strict=True)) == [
        ("baseline", "slower"),
        ("baseline", "faster"),
        ("last good", "same"),
    ]
    results = pandas.read_parquet(tmp_path / "opbench-store/results").query("op == 'slows|'")
    assert [dict(versions)["ops"] for versions in results.versions] == ["1", "2", "3"]


def test_a_comparison_of_nothing_says_why(opbench, library):
    done = opbench("compare", "new", "new", library, "--case=breaks_", status=3)
    assert "nothing was compared" in done.stderr and "ZeroDivisionError" in done.stdout
    done = opbench("compare", "old", "new", library, "--case=stedy", status=2)
    assert "nearest: steady_" in done.stderr
    assert "does not import in the target 'current'" in opbench("list", library, status=2).stderr


@pytest.mark.parametrize(
    ("rows", "broken", "status"),
    [
        (["same"], [], 0),
        (["same", "baseline failed"], [], 1),  # The case is unchecked.
        (["same", "suspect"], [], 1),
        (["same"], [BrokenFile("bad.py", "no such module")], 1),
        (["skipped", "baseline failed"], [], 3),
        (["candidate failed"], [], 3),
    ],
)
def test_what_a_gate_passes(opbench, monkeypatch, rows, broken, status):
    def row(verdict):
        labels = dict.fromkeys(["case_id", "case_name", "op", "direction"], "x") | {"device": "cpu"}
        timed = {"same": 1, "suspect": 2}.get(verdict)
        figures = dict.fromkeys(["ratio", "ratio_low", "ratio_high"], timed)
        verdict = Verdict(verdict.replace("suspect", "inconclusive"))
        return Comparison(**labels, **figures, verdict=verdict, threshold_percent=3)

    build = Build(Target(), "id", "2", None, {})
    report = two_targets.ComparisonReport(build, build, "here", [*map(row, rows)], broken)
    monkeypatch.setattr(two_targets, "compare_targets", lambda *_, **__: report)
    done = opbench("compare", "current", "current", status=status)
    assert done.stdout.startswith("1 suspect slower (x x +100%") == ("suspect" in rows)
    assert ("no case was timed on both sides" in done.stderr) == (status == 3)


def test_an_edit_in_place_is_an_alert_that_can_be_reproduced_and_explained(
    opbench, tmp_path, write_benchmark, old_torch
):
    """The torch is one that starts fast, and whose libraries lie outside its package."""
    write_benchmark(tmp_path / "work.py", SUITE)
    (tmp_path / "c.toml").write_text(f"{QUICK}target = '{old_torch}'\noperators = 'slows|'")
    for bad in False, True:
        (tmp_path / "ops.py").write_text(f"BAD = {bad}")
        summary = opbench("run", "--config=c.toml").stdout
    first_line = "Action needed: 1 new alert, some outputs not checked (no number to compare)\n"
    assert summary.startswith(first_line) and "Changed: ops\n" in summary
    [alert] = json.loads(opbench("alerts", "--format=json").stdout)
    (tmp_path / "ops.py").unlink()
    flags = alert["alert_id"], "--config=c.toml"
    shown = opbench("alerts", "reproduce", *flags, status=1).stdout
    assert shown.startswith("1 slower, the outputs of 1 not checked (no number to compare)\n")
    explained = json.loads(opbench("explain", *flags, "--format=json").stdout)
    assert [row["verdict"] for row in explained] == ["slower"]


UNEVEN = """
def spin(ms):
    end = time.thread_time_ns() + ms * 1e6
    while time.thread_time_ns() < end:
        pass

class Uneven(op_bench.TorchBenchmarkBase):
    def init(self, kind):
        self.kind, self.calls = kind, 0
    def forward(self):
        self.calls += 1
        spin(0.1)
        if BAD and self.kind == "pauses" and self.calls % 48 == 0:
            spin(4.8)
        if BAD and self.kind == "plans" and self.calls == 1:
            spin(200)

from ops import BAD
grid = op_bench.cross_product_configs(kind=["pauses", "plans"], tags=["short"])
op_bench.generate_pt_test(grid, Uneven)
"""


def test_a_rare_pause_and_a_slow_first_call_are_told(opbench, tmp_path, library, write_benchmark):
    write_benchmark(tmp_path / "library/work.py", UNEVEN)
    env = {"OPBENCH_TIMING__PROCESSES": "2"}
    text = opbench("compare", "old", "new", library, status=1, env=env).stdout
    assert text.startswith("1 with a much slower first call, 1 slower, 1 same")
    assert re.search(r"Uneven_kindplans .* its first call took .* before, [\d,]{7} µs after", text)
    [change] = re.findall(r"Uneven_kindpauses .*? \+(\d+)% .* the ratio is the mean's", text)
    assert 70 < int(change) < 130


@pytest.mark.slow
def test_a_night_names_the_file_and_the_variable_that_slow_both_builds(opbench, tmp_path):
    (library := tmp_path / "tuned/__init__.py").parent.mkdir()
    library.write_text(
        "import os, pathlib, time\n"
        "MS = float((pathlib.Path(__file__).parents[1] / 'tuning.txt').read_text())\n"
        "def op(): time.sleep(MS * float(os.environ.get('TUNED_FACTOR', 1)) / 1e3)\n"
    )
    (tmp_path / "b.py").write_text(
        "import opbench, tuned\n@opbench.benchmark\ndef op(): return tuned.op"
    )
    env = {"OPBENCH_TIMING__PROCESSES": "1", "OPBENCH_COMPARE__THRESHOLD_PERCENT": "40"}

    def night(ms, **variables):
        (tmp_path / "tuning.txt").write_text(str(ms))
        library.write_text(library.read_text() + "# A harmless edit.\n")
        return opbench("run", "--suite=b.py", env=env | variables).stdout

    night(1)
    said = night(4, TUNED_FACTOR="3", MY_TOKEN="hunter2hunter2", DB="pg://me:hunter22@db/x")
    assert said.startswith("Worth a look: 1 suspect slower (op forward +")
    assert (
        f"what has changed is the file {tmp_path}/tuning.txt, the variable TUNED_FACTOR\n" in said
    )
