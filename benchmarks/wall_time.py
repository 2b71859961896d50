"""`opbench run` beside PyTorch's operator_benchmark at its defaults, on that harness's own files.

python benchmarks/wall_time.py PATH/TO/benchmarks/operator_benchmark
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# A little over 300 short cases, where start-up weighs most. Files with calls of seconds are left
# out: the peer makes 200 calls of each, which would flatter opbench.
FILES = """add batchnorm binary bmm channel_shuffle index_select interpolate nan_to_num remainder
    softmax stack sum unary"""
TARGET_RATIO = 0.05


def timed(command: list[str], cwd: Path, **environment: str) -> tuple[float, str]:
    started = time.monotonic()
    output = subprocess.check_output(command, cwd=cwd, env=os.environ | environment, text=True)
    return time.monotonic() - started, output


def time_opbench(peer: Path, scratch: Path) -> tuple[float, list[str]]:
    suite = [f"--suite={peer}/pt/{name}_test.py" for name in FILES.split()]
    command = [sys.executable, "-m", "opbench", "run", *suite, "--format=json"]
    wall_s, output = timed([*command, f"--store={scratch}/store"], scratch)
    return wall_s, [row["case_name"] for row in json.loads(output) if row["status"] == "ok"]


def time_peer(peer: Path, scratch: Path) -> tuple[float, list[str]]:
    (scratch / "benchmark_cpp_extension.py").touch()  # Only its JIT mode uses the real one.
    imports = "".join(f"import pt.{name}_test\n" for name in FILES.split())
    program = f"{imports}import benchmark_runner\nbenchmark_runner.main()"
    wall_s, output = timed([sys.executable, "-c", program], peer, PYTHONPATH=str(scratch))
    mark = "# Name: "
    return wall_s, [x.removeprefix(mark) for x in output.splitlines() if x.startswith(mark)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path)
    peer = parser.parse_args().peer.absolute()
    with tempfile.TemporaryDirectory() as folder:
        # Before and after the peer, since the machine drifts; the slower one counts.
        first_s, ours = time_opbench(peer, Path(folder))
        peer_s, theirs = time_peer(peer, Path(folder))
        second_s, _ = time_opbench(peer, Path(folder))
    ratio = max(first_s, second_s) / peer_s
    same_cases = sorted(ours) == sorted(theirs)
    print(f"peer: {len(theirs)} cases in {peer_s:.0f} s")
    print(f"opbench: {len(ours)} cases in {first_s:.0f} s and {second_s:.0f} s")
    print(f"same case names: {same_cases}; ratio {ratio:.3f} (target {TARGET_RATIO})")
    return 0 if same_cases and ratio <= TARGET_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
