"""What a kernel author waits for: `opbench time`, `opbench rank` and the demo, with a cold cache.

python benchmarks/authors.py

Each is also given as a ratio to importing torch, which stands for the machine's speed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUITE = """
import opbench, torch

@opbench.benchmark(M=[64, 512, 4096], dtype=[torch.float32, torch.bfloat16])
def rms_norm(M, dtype):
    x = torch.randn(M, 1024, dtype=dtype, requires_grad=True)
    return {
        "plain": lambda: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
        "torch": lambda: torch.nn.functional.rms_norm(x, [1024], eps=1e-6),
        "norm": lambda: x * torch.rsqrt(x.norm(dim=-1, keepdim=True) ** 2 / 1024 + 1e-6),
    }
"""
DEMO = Path(__file__).absolute().parent.parent / "examples/demo.sh"
# Each with its target in seconds.
COMMANDS = {
    "time": (10, ["opbench", "time", "x.sin()", "x.cos()", "--setup=x = torch.rand(512, 512)"]),
    "rank": (40, ["opbench", "rank", "--suite=suite.py"]),
    "demo": (120, [str(DEMO), "demo"]),
}


def seconds(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "suite.py").write_text(SUITE)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "XDG_CACHE_HOME": folder}
        started = time.monotonic()
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
        return time.monotonic() - started


def main() -> int:
    import_s, missed = min(seconds([sys.executable, "-c", "import torch"]) for _ in range(3)), False
    print(f"importing torch: {import_s:.2f} s")
    for name, (target_s, command) in COMMANDS.items():
        taken_s = seconds(command)
        print(f"{name}: {taken_s:.1f} s, or {taken_s / import_s:.0f} imports (target {target_s} s)")
        missed |= taken_s > target_s
    return missed


if __name__ == "__main__":
    sys.exit(main())
