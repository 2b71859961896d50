"""Files that were written for Triton's timers, or for torch's, run as they are."""

import json
import os

import pytest

from tests.conftest import ROOT

QUICK = {
    "OPBENCH_TIMING__PROCESSES": "1",
    "OPBENCH_TIMING__ROUNDS": "3",
    "OPBENCH_COMPARE__MAX_WAVES": "3",
}
REPORT = """
import argparse, torch, triton

@triton.testing.perf_report([
    triton.testing.Benchmark(
        x_names=["M", "N"], x_vals=[4, (8, 2)], line_arg="provider",
        line_vals=["torch", "mine", "bad"], line_names=["Torch", "Mine", "Bad"],
        plot_name="double speed", args={"factor": 2},
    )
])
def bench(M, N, provider, factor, shift):
    x = torch.randn(M, N)
    def checked(result):
        assert not torch.is_grad_enabled()
        return result + shift
    calls = {"torch": lambda: x * factor, "mine": lambda: checked(x + x), "bad": lambda: x + 2}
    if provider == "mine":
        triton.testing.do_bench(lambda: "a time that is dropped")
    with torch.no_grad():
        ms, low, high = triton.testing.do_bench(calls[provider], quantiles=[0.5, 0.2, 0.8])
    return 1 / ms, 1 / high, 1 / low

if __name__ == "__main__":
    argparse.ArgumentParser().parse_args()
    bench.run(save_path=".", print_data=True, shift=0)
"""
SCRIPT = """
import time, torch
import torch.utils.benchmark as benchmark
from triton.testing import do_bench

torch.library.define("once::only", "() -> ()")

def wait(x):
    time.sleep(len(x) / 1e3)

def main():
    for size in 1, 4:
        x = torch.rand(size)
        ms = do_bench(lambda: wait(x))
    w = torch.rand(3, requires_grad=True)
    y = w.sin().sum()
    def backward():
        assert w.grad is None
        y.backward(retain_graph=True)
    do_bench(backward, grad_to_none=[w])
    names = {"label": "mm", "description": "plain"}
    timer = benchmark.Timer("a @ a", setup="a = torch.rand(n, n)", globals={"n": 2}, **names)
    timer.timeit(3)
    benchmark.Compare([timer.blocked_autorange()]).print()
    with open("results.csv", "w") as file:
        file.write(f"{ms:.3f}")

if __name__ == "__main__":
    main()
"""


@pytest.fixture(autouse=True)
def triton(tool, monkeypatch, tmp_path_factory):
    """It lies apart, since torch's compiler would import it in every other test."""
    monkeypatch.setenv("PYTHONPATH", tool(ROOT / ".tools/triton", "Triton"))
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


def test_the_lines_of_a_report_are_variants(opbench, tmp_path):
    (tmp_path / "report.py").write_text(REPORT)
    done = opbench("rank", "--suite=report.py", "--format=json", status=1, env=QUICK)
    rows = json.loads(done.stdout)
    assert [(row["case_name"], row["variant"], row["output_check"]) for row in rows] == [
        (f"double_speed_{shape}_shift0_cpu", variant, check)
        for shape in ("M4_N4", "M8_N2")
        for variant, check in [("torch", None), ("mine", "same"), ("bad", "differs")]
    ]
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["report.py"]


def test_each_callable_that_a_script_times_is_a_case(opbench, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "results.csv").write_text("real")
    done = opbench("run", "--suite=script.py", "--format=json", env=QUICK)
    rows = {row["case_name"]: row for row in json.loads(done.stdout)}
    assert {name: row["status"] for name, row in rows.items()} == dict.fromkeys(
        ["wait_size1_cpu", "wait_size4_cpu", "backward_3_1_cpu", "mm_2x2_cpu_plain"], "ok"
    ), rows
    assert 1000 < rows["wait_size1_cpu"]["median_us"] < 4000 < rows["wait_size4_cpu"]["median_us"]
    assert (tmp_path / "results.csv").read_text() == "real"


def listed(opbench, file):
    rows = json.loads(opbench("list", f"--suite={file}", "--format=json").stdout)
    return [row["case_name"] for row in rows]


def ranked(opbench, file, *fields, status=0):
    done = opbench("rank", f"--suite={file}", "--format=json", status=status, env=QUICK)
    return [tuple(map(row.get, fields)) for row in json.loads(done.stdout)]


PROVIDERS = """
import dataclasses, torch, triton

@dataclasses.dataclass
class Input:
    rows: int
    kernel_provider: str
    mode: str

def bench(given):
    x = torch.rand(given.rows)
    calls = {"torch": lambda: x * 2, "mine": lambda: x + x, "bad": lambda: x + 2}
    return triton.testing.do_bench(calls[given.kernel_provider])

def run_benchmarks(kernel_name, modes, kernel_providers):
    for mode in modes:
        for kernel_provider in kernel_providers:
            for rows in 4, 8:
                bench(Input(rows, kernel_provider, mode))

run_benchmarks("double", ["full"], ["torch", "mine", "bad"])
"""


def test_providers_in_a_scripts_loops_are_variants(opbench, tmp_path):
    (tmp_path / "script.py").write_text(PROVIDERS)
    assert ranked(opbench, "script.py", "case_name", "variant", "output_check", status=1) == [
        (f"double_full_rows{rows}_cpu", *rest)
        for rows in (4, 8)
        for rest in [("torch", None), ("mine", "same"), ("bad", "differs")]
    ]


def test_descriptions_are_variants_and_need_not_agree(opbench, tmp_path):
    (tmp_path / "script.py").write_text(
        "import torch\nfrom torch.utils.benchmark import Timer\nx = torch.rand(9)\n"
        "for name, stmt in {'a': 'x * 2', 'b': 'x + x', 'c': 'x.sum()'}.items():\n"
        "    how = {'label': 'twice', 'sub_label': 'n9', 'description': name}\n"
        "    Timer(stmt, globals={'x': x}, **how).timeit()"
    )
    assert ranked(opbench, "script.py", "case_name", "variant", "output_check") == [
        ("twice_n9_cpu", *rest) for rest in [("a", None), ("b", "same"), ("c", "unchecked")]
    ]


OPERATORS = """
import torch, triton.testing as tt

@tt.perf_report(tt.Benchmark(
    x_names=["N"], x_vals=[9], line_arg="provider", line_vals=["sin", "cos"],
    line_names=["Sin", "Cos"], plot_name="ops", args={},
))
def bench(N, provider):
    x = torch.rand(N)
    def call():
        assert not torch.is_grad_enabled() and torch.is_autocast_enabled("cpu")
        return getattr(x, provider)()
    return tt.do_bench(call)

with torch.no_grad(), torch.autocast("cpu"):
    frame = bench.run(diff_col=True, save_precision=3, return_df=True)
assert frame["N"][0] == 9
"""


def test_a_report_is_timed_within_its_run_and_may_show_other_operators(opbench, tmp_path):
    (tmp_path / "report.py").write_text(OPERATORS)
    sin, cos = ranked(opbench, "report.py", "time_us", "output_gap")
    assert sin[0] and cos[0] and cos[1] == "it computes something else"


def test_a_timer_keeps_its_threads(opbench, tmp_path):
    (tmp_path / "script.py").write_text(
        "from torch.utils.benchmark import Timer\nfor n in 1, 2, 4096:\n"
        "    Timer(f'assert torch.get_num_threads() == {n}', label='t', num_threads=n).timeit()"
    )
    rows = json.loads(opbench("run", "--suite=script.py", "--format=json", env=QUICK).stdout)
    statuses = {row["case_name"]: row["status"] for row in rows}
    assert statuses.pop("t_n2_threads2_cpu") == ("ok" if os.cpu_count() > 1 else "skipped")
    assert statuses == {"t_n1_cpu": "ok", "t_n4096_threads4096_cpu": "skipped"}


@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("torch._inductor.utils import do_bench_using_profiling", "do_bench_using_profiling(f)"),
        ("torch._inductor.utils import print_performance", "print_performance(f)"),
        ("torch._inductor.runtime.benchmarking import benchmarker", "benchmarker.benchmark_gpu(f)"),
        ("distant.tools import seconds", "seconds(f)"),
    ],
)
def test_a_timer_is_found_by_running_the_file(opbench, tmp_path, module, call):
    for folder in "distant", "perf":
        (tmp_path / folder).mkdir()
    (tmp_path / "distant/tools.py").write_text(
        "from torch.utils.benchmark import Timer\n"
        "def seconds(call): return Timer('call()', globals={'call': call}).timeit().median"
    )
    (tmp_path / "perf/windows.py").write_text(
        f"import sys, torch\nsys.path.append('.')\nfrom {module}\nfor side in 4, 8:\n"
        f"    x = torch.rand(side)\n    f = lambda: torch.tanh(x)\n    {call}"
    )
    assert listed(opbench, "perf/windows.py") == ["tanh_side4_cpu", "tanh_side8_cpu"]


def test_a_provider_on_other_inputs_is_neither_wrong_nor_the_best(opbench, tmp_path):
    (tmp_path / "script.py").write_text(
        "import time, torch\nfrom triton.testing import do_bench\nw = torch.randn(8, 8)\n"
        "for provider in 'torch', 'mine':\n    x = torch.randn(8, 8)\n"
        "    do_bench(lambda: (provider == 'mine' or time.sleep(1e-3), x @ w)[1])"
    )
    first_line = opbench("rank", "--suite=script.py", env=QUICK).stdout.splitlines()[0]
    assert first_line.startswith("torch is the fastest that is known to be right, mine is ")
    assert "create different inputs" in first_line
