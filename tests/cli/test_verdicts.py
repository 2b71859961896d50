"""Comparisons and alerts from the command line, with real torch, installs and probes."""

import json
import re
import shlex
import site

import pandas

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

try:
    from ops import BAD
except ImportError:
    BAD = "BAD" in os.environ
ops = {
    "slows|": lambda: spin(0.6 if BAD else 0.3),
    "steady": lambda: spin(0.3),
    "threaded": lambda: spin(0.6 / torch.get_num_threads()),
    "breaks": lambda: spin(0.3 / (not BAD)),
}
ops = [{"op_name": name, "op_func": function} for name, function in ops.items()]
op_bench.generate_pt_tests_from_op_list(ops, ONE, Work)
"""
QUICK = "suite = 'work.py'\ntiming.processes = 2\ncompare.threshold_percent = 10\n"


def test_compare_needs_no_server_and_no_store(opbench, tmp_path, write_benchmark):
    write_benchmark(tmp_path / "work.py", SUITE)
    (tmp_path / "c.toml").write_text(
        QUICK + "[targets.mine]\nenv = {BAD = 1}\nthreads = 2\npackages = 'numpy'"
    )
    done = opbench("compare", "current", "mine", "--config=c.toml", "--format=json", status=1)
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
    assert {path.name for path in tmp_path.iterdir()} <= {"c.toml", "work.py", "__pycache__"}

    options = ["--config=c.toml", "--operators=steady", "--format=markdown"]
    text = opbench("compare", "current", "current", *options).stdout
    assert text.startswith("# 1 same\n") and "| `steady_` | forward | 3" in text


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


def test_three_nights_of_the_latest_build(opbench, tmp_path, write_benchmark, index):
    write_benchmark(tmp_path / "work.py", SUITE)
    (tmp_path / "c.toml").write_text(
        f"{QUICK}target = 'latest'\noperators = 'slows|,breaks'\n"
        "cache = {folder = 'cache', limit_gb = 0}\n"
        "[targets.latest]\nrequirements = 'ops'\nindex = 'index'\npackages = 'ops'"
    )

    def night(version, bad, status=0):
        # The package brings this environment's torch with it.
        index.add("ops", version, f"BAD = {bad}", files={"t.pth": site.getsitepackages()[0]})
        return opbench("run", "--config=c.toml", "--fail-on=slower", status=status).stdout

    assert night("1", False).startswith("Nothing new to act on: 2 new cases\n")
    summary = night("2", True, status=1)
    assert summary.startswith("Action needed: 2 new alerts, 1 newly failing\n")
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


def test_an_author_compares_two_source_folders_on_one_case(opbench, tmp_path, write_benchmark):
    home = tmp_path / "library"
    write_benchmark(home / "work.py", SUITE + "import ops")
    for name, bad in {"old": False, "new": True}.items():
        (home / name).mkdir()
        (home / name / "ops.py").write_text(f"BAD = {bad}")
    folders = "targets.old.env.PYTHONPATH = 'old'\ntargets.new.env.PYTHONPATH = 'new'"
    (home / "c.toml").write_text(QUICK + folders)
    config = "--config=library/c.toml"
    done = opbench("compare", "old", "new", config, "--case=slows|_", "--format=json", status=1)
    assert [(row["op"], row["verdict"]) for row in json.loads(done.stdout)] == [
        ("slows|", "slower")
    ]
    done = opbench("compare", "new", "new", config, "--case=breaks_", status=3)
    assert "nothing was compared" in done.stderr and "ZeroDivisionError" in done.stdout
    assert (
        "nearest: steady_"
        in opbench("compare", "old", "new", config, "--case=stedy", status=2).stderr
    )
    assert "does not import in the target 'current'" in opbench("list", config, status=2).stderr
