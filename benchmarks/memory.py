"""Resident memory of `opbench run` and its probes, early and late in 2,000 cases of 1 MB."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

OPERATORS, CASES_EACH = 100, 10  # In both directions.
TOLERANCE = 0.1
SUITE = f"""
import torch, operator_benchmark as op_bench

class Unary(op_bench.TorchBenchmarkBase):
    def init(self, M, op_func):
        self.inputs = {{"x": torch.rand(M, 512, requires_grad=self._is_backward)}}
        self.op_func = op_func

    def forward(self, x):
        return self.op_func(x)

ops = [{{"op_name": f"op{{n}}", "op_func": torch.relu}} for n in range({OPERATORS})]
configs = op_bench.cross_product_configs(M=range(508, 508 + {CASES_EACH}), tags=["short"])
op_bench.generate_pt_tests_from_op_list(ops, configs, Unary)
op_bench.generate_pt_gradient_tests_from_op_list(ops, configs, Unary)
"""


def resident_mb(run: psutil.Process) -> dict[str, float]:
    parts = {"opbench": run.memory_info().rss / 2**20, "probes": 0.0, "server": 0.0}
    for child in run.children():
        part = "server" if "uvicorn" in child.cmdline() else "probes"
        parts[part] += child.memory_info().rss / 2**20
    return parts


def main() -> int:
    early: list[dict[str, float]] = []
    late: list[dict[str, float]] = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "many.py").write_text(SUITE)
        command = [sys.executable, "-m", "opbench", "run", "--prefect", "--suite=many.py"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as run:
            while run.poll() is None:
                done = len(list(Path(folder).glob("store/incoming/*/results-*"))) / OPERATORS
                with contextlib.suppress(psutil.Error):
                    if 0.1 <= done < 0.2 or 0.9 <= done < 1:
                        (early if done < 0.5 else late).append(resident_mb(psutil.Process(run.pid)))
                time.sleep(1)
    worst = 0.0
    for part in early[0]:
        before, after = (statistics.median(s[part] for s in samples) for samples in (early, late))
        print(f"{part}: {before:.0f} MB in the second tenth, {after:.0f} MB in the last", end="")
        print(f", ratio {after / before:.3f}")
        worst = max(worst, after / before - 1)
    return 0 if run.returncode == 0 and worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
