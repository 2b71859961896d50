"""Counts the processes that open the tests' device, which takes 1 s, with first calls of 0.3 s.

python benchmarks/device_openings.py
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

NPU = Path(__file__).absolute().parents[1] / "tests/npu"
COMPARED = """
import torch, opbench
@opbench.benchmark(us=range(20, 220), device="npu")
def kernel(us, device):
    x = torch.rand(8, device=device)
    return lambda: torch.ops.npu.work(x, us, 10)
"""
RANKED = """
import torch, opbench
@opbench.benchmark(us=[20, 200, 2000], device="npu")
def kernel(us, device):
    x = torch.rand(8, device=device)
    return {f"times {n}": lambda n=n: torch.ops.npu.work(x, n * us, 10) for n in (1, 0.5, 1.2, 11)}
"""


def is_within(most: int, source: str, *arguments: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "opened")
        env = {"PYTHONPATH": NPU, "NPU_HAS": "events,sleep", "NPU_LOG": log}
        env |= {"NPU_START_S": "1", "NPU_FIRST_CALL_S": "0.3"}
        settings = [f"targets.npu.env.{name} = {json.dumps(str(env[name]))}" for name in env]
        Path(folder, "npu.toml").write_text(
            "\n".join([*settings, "targets.npu.imports = 'late_npu'"])
        )
        Path(folder, "cases.py").write_text(source)
        flags = "--config=npu.toml", "--suite=cases.py", "--format=json"
        started, command = time.monotonic(), [sys.executable, "-m", "opbench", *arguments, *flags]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        opened = len(log.read_text().split())
    verdicts = dict(Counter(row["verdict"] for row in json.loads(done.stdout)))
    said = f"{opened} processes (target {most}), {time.monotonic() - started:.0f} s, {verdicts}"
    print(f"{arguments[0]}: {said}", flush=True)
    return opened <= most and not done.returncode


if __name__ == "__main__":
    met = [
        is_within(4, RANKED, "rank", "--target=npu"),
        is_within(12, COMPARED, "compare", "npu", "npu"),
    ]
    sys.exit(not all(met))
