import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pandas
import pytest
import torch

import operator_benchmark as op_bench
from opbench_probe.script import choosing
from opbench_probe.script.driver import main

SCRIPT = """
configs = op_bench.config_list(
    attr_names=["M", "N"], attrs=[[2, 3]], cross_product_configs={"device": ["cpu", "xpu"]},
    tags=["short"])

import functools
scale = functools.cache(lambda: torch.ones(1))

class Add(op_bench.TorchBenchmarkBase):
    def init(self, M, N, device):
        self.a = torch.rand(M, N, device=device, requires_grad=self.auto_set())
        self.b = torch.rand(M, N, device=device, requires_grad=self.auto_set())
        self.set_module_name("add")
        scale()
        if "LOUD" in os.environ:
            print("init of add"), print("init of add", file=sys.stderr)
    def forward(self):
        return self.a + self.b * scale().item()

class Unary(op_bench.TorchBenchmarkBase):
    def init(self, M, N, device, op_func):
        self.inputs = {"x": torch.rand(M, N, device=device, requires_grad=True)}
        self.op_func = op_func
    def forward(self, x):
        return self.op_func(x)

ops = op_bench.op_list(attr_names=["op_name", "op_func"], attrs=[["exp", torch.exp]])
op_bench.generate_pt_test(configs, Add)
op_bench.generate_pt_gradient_test(configs, Add)
op_bench.generate_pt_tests_from_op_list(ops, configs, Unary)
op_bench.generate_pt_gradient_tests_from_op_list(ops, configs, Unary)
bad = [{"op_name": "bad", "op_func": lambda x: 1 / 0}]
op_bench.generate_pt_tests_from_op_list(bad, [[*c, {"tags": "bad"}] for c in configs], Unary)
op_bench.benchmark_runner.main()
assert "prefect" not in sys.modules
"""


@pytest.fixture
def script(tmp_path, write_benchmark):
    command = [sys.executable, write_benchmark(tmp_path / "my_test.py", SCRIPT)]
    options = {"cwd": tmp_path, "capture_output": True, "text": True}
    return lambda *flags: subprocess.run([*command, *flags], **options)


def test_a_script_prints_the_familiar_blocks(script):
    done = script("--iterations", "3")
    assert done.returncode == 0, done.stderr
    rule = "# " + "-" * 40
    expected = f"{rule}\n# PyTorch/Caffe2 Operator Micro-benchmarks\n{rule}\n# Tag : short\n\n"
    for op, suffix, direction in [
        ("add", "", "Forward"),
        *(("add", f"_bwd{n}", "Backward") for n in ("all", 1, 2)),
        ("exp", "", "Forward"),
        ("exp", "", "Backward"),
    ]:
        expected += (
            f"# Benchmarking PyTorch: {op}\n# Mode: Eager\n# Name: {op}_M2_N3_cpu{suffix}\n"
            f"# Input: M: 2, N: 3, device: cpu\n{direction} Execution Time (us) : T\n"
            "Peak Memory (KB) : 0.0\n" + "Memory Bandwidth (GB/s) : T\n" * (op == "exp") + "\n"
        )
    assert re.sub(r"\d+\.\d{2,3}", "T", done.stdout) == expected
    assert done.stderr.splitlines() == ["# Skipped 6 of the cases: no xpu device"]


def test_a_script_goes_on_after_a_failing_case(script):
    done = script("--tag_filter", "all", "--operators", "bad,exp", "--forward-only")
    assert done.returncode == 3
    assert re.findall("Name: (.*)", done.stdout) == ["exp_M2_N3_cpu"]
    assert re.search(r"bad_M2_N3_cpu failed: my_test.py:\d+: ZeroDivisionError", done.stderr)


def test_a_script_names_the_nearest_operator(script):
    done = script("--operators", "ad")
    assert done.returncode == 2
    assert "unknown operator 'ad'; nearest: add" in done.stderr


def test_a_script_says_where_an_operator_has_its_cases(script):
    assert (
        "# No case of 'bad' passes the filters. It has cases under "
        "--tag-filter bad --device cpu; --tag-filter bad --device xpu\n"
    ) in script("--operators", "bad").stderr


def test_a_filter_prints_nothing_of_other_operators(script, monkeypatch):
    monkeypatch.setenv("LOUD", "1")
    done = script("--operator", "exp", "--tag", "all", "--iter=1")
    assert done.returncode == 0 and done.stdout.count("Name: exp_") == 2
    assert "add" not in done.stdout + done.stderr and "bad" not in done.stdout + done.stderr


@pytest.fixture
def driver(tmp_path, monkeypatch, capsys, declare):
    """Runs in this process, on a few cases that count their calls."""
    calls = []

    class Counted(op_bench.TorchBenchmarkBase):
        def init(self, name, **_):
            self.inputs = {"x": torch.ones(500, requires_grad=True)}
            self.set_module_name(name)

        def forward(self, x):
            calls.append(self.module_name())
            return x * 2

    configs = [
        declare(Counted, name="add", device="cpu"),
        declare(Counted, name="add", device="cpu", backward=True),
        declare(Counted, name="add", device="xpu"),
        declare(Counted, name="Mul", size=(1, "a")),
        replace(declare(Counted, name="sub", device="cpu"), tag="long"),
    ]
    monkeypatch.setattr(choosing, "CONFIGS", configs)
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["my_test.py", *line.split()])
        main()
        out, err = capsys.readouterr()
        names = re.findall("# Name: (.*)", out)
        return SimpleNamespace(out=out, err=err, calls=calls, names=names)

    return run


ADD, MUL, SUB = "add_nameadd_cpu", "Mul_nameMul_size(1,'a')", "sub_namesub_cpu"


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("", [ADD, ADD, MUL]),
        ("--tag_f=long", [SUB]),
        ("--forward_only True --tag-filter all", [ADD, MUL, SUB]),
        ("--forward-only false --operators None --device None --test_name None", [ADD, ADD, MUL]),
        ("--operator_range b-m,s --tag-filter all", [MUL, SUB]),
        (f"--test_name {SUB}", [SUB]),
        ("--device xpu", [MUL]),
        ("--framework Caffe2", []),
        ("--operators sub --tag-filter None", []),
        ("--framework Caffe2,PyTorch --operators Mul,gone --own-flag 1", [MUL]),
    ],
)
def test_filters(driver, line, names):
    assert driver(f"--iterations 1 {line}").names == names


def test_listings_time_and_write_nothing(driver, tmp_path):
    listed = driver("--list_tests")
    assert listed.out.endswith(f"# List of tests:\n# {ADD}\n# {ADD}\n# {MUL}\n# {SUB}\n")
    assert driver("--list-ops --tag short").out.endswith("Operators to run:\n# add\n# Mul\n")
    assert not listed.calls and not list(tmp_path.iterdir())


def test_calls_are_as_many_as_asked_for(driver):
    done = driver("--operators Mul --iterations 5 --warmup_iterations 7 --num_runs 3")
    assert len(done.calls) == 7 + 3 * 5
    assert re.findall(r"Run: (\d), Forward Execution Time \(us\) : \d", done.out) == list("012")
    done.calls.clear()
    driver("--operators Mul --iterations 5 --warmup_iterations 0 --min_time_per_test 0.3")
    assert len(done.calls) > 6


def test_threads(driver, monkeypatch):
    counts = []
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    driver("--operators Mul --omp_num_threads 3 --mkl_num_threads 2")
    assert (counts, os.environ["OMP_NUM_THREADS"], os.environ["MKL_NUM_THREADS"]) == ([3], "3", "2")


def test_aibench(driver):
    done = driver(f"--test-name {SUB} --report_aibench")
    [record] = map(json.loads, re.findall("^PyTorchObserver (.*)", done.out, re.MULTILINE))
    assert 0 < float(record.pop("value")) < 1 and not done.names
    assert record == {"type": f"PyTorch_{SUB}_Eager", "metric": "latency", "unit": "ms"}


def test_the_files_agree_with_the_console(driver, tmp_path):
    files = "--output-csv a/b.csv --output_json c.json --output-json-for-dashboard d.json"
    driver(f"{files} --operators Mul")
    done = driver(f"{files} --operators add --benchmark-name ours")
    times_us = [float(time) for time in re.findall(r"\(us\) : (.*)", done.out)]

    sheet = pandas.read_csv(tmp_path / "a/b.csv")
    assert list(sheet["Case Name"]) == [MUL, ADD, f"{ADD}_BACKWARD"]
    assert list(sheet.iloc[2, [0, 1, 3, 4]]) == ["PyTorch", "add", "short", True]
    assert list(sheet["Execution Time"][1:]) == pytest.approx(times_us, abs=0.001)
    assert sheet["Memory Bandwidth (GB/s)"][1] == pytest.approx(4 / times_us[0], rel=0.01)

    records = json.loads((tmp_path / "c.json").read_text())
    assert [[r[key] for key in ("test_name", "runtime", "run", "latency")] for r in records] == [
        [ADD, "Eager", "Forward", times_us[0]],
        [ADD, "Eager", "Backward", times_us[1]],
    ]
    latency, *others = json.loads((tmp_path / "d.json").read_text())[3:]
    assert [record["metric"]["unit"] for record in others] == ["KB", "GB/s"]
    assert latency["metric"]["benchmark_values"] == [times_us[1]]
    assert (latency["model"]["name"], latency["model"]["origins"]) == (ADD, ["pytorch"])
    assert (latency["benchmark"]["name"], latency["benchmark"]["mode"]) == ("ours", "training")


def test_an_older_csv_keeps_its_columns(driver, tmp_path):
    (tmp_path / "benchmark_logs").write_text("a,b,Case Name,c,d,Execution Time\n1,2,x,3,4,5.0")
    driver("--operators Mul")
    assert list(pandas.read_csv(tmp_path / "benchmark_logs")["Case Name"]) == ["x", MUL]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--iteratoins 3", "unknown flag '--iteratoins'; nearest: --iterations"),
        ("--list", "ambiguous option"),
        ("--tag lnog", "unknown tag 'lnog'; nearest: long"),
        ("--operator-range z-a", "not a letter or a range"),
        ("--framework Jax", "unknown framework 'Jax'"),
        ("--use_jit --use_compile", "cannot be used together"),
        ("--use_jit maybe", "neither true nor false"),
        ("--test-name add", "unknown test name 'add'"),
        ("--output-json .", "Is a directory"),
    ],
)
def test_bad_flags(driver, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        driver(line)
    assert message in capsys.readouterr().err
