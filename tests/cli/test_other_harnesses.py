"""Files that were written for Triton's timers, or for torch's, run as they are."""

import json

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
        ["wait_1_cpu", "wait_4_cpu", "backward_3_1_cpu", "mm_plain_2x2_cpu"], "ok"
    ), rows
    assert 1000 < rows["wait_1_cpu"]["median_us"] < 4000 < rows["wait_4_cpu"]["median_us"]
    assert (tmp_path / "results.csv").read_text() == "real"
