"""Counts the distinct CPU kernels that the built-in suite's `short` cases reach.

python benchmarks/kernels_reached.py [PROBE ...]

Each PROBE is the folder probe/ of a checkout; the default is this one's. A kernel is an ATen
operator with the dtype of its first tensor, by the profiler, or one of oneDNN's primitives with
its implementation and dtypes, by that library's log. Compiled cases are left out.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

EACH_CASE = """
import contextlib, pathlib, torch
from opbench_probe.workloads.cases import build
from opbench_probe.runtime.failures import Unsupported
from opbench_probe.suite_files.loading import load

for file in sorted(pathlib.Path("opbench_suite").glob("**/[!_]*.py")):
    for config in load(str(file)):
        if (config.tag, config.device, config.framework) != ("short", "cpu", "pytorch"):
            continue
        torch.set_num_threads(2 if "threads" in config.values else 1)
        with contextlib.suppress(Unsupported):
            if not getattr(config.op_func, "own_mode", None):
                work = build(config)
                with torch.profiler.profile(record_shapes=True) as profile:
                    work.call()
                for event in profile.profiler.kineto_results.events():
                    dtypes = [one for one in event.dtypes() if one and "Scalar" not in one]
                    print("profiled", event.name(), *dtypes[:1], sep=",", flush=True)
"""


def main() -> None:
    for probe in sys.argv[1:] or [str(Path(__file__).parents[1] / "probe")]:
        environment = os.environ | {"ONEDNN_VERBOSE": "1", "PYTHONPATH": str(Path(probe).resolve())}
        command = sys.executable, "-c", EACH_CASE
        done = subprocess.run(command, cwd=probe, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr[-2000:])
        typed = set(re.findall(r"^profiled,(aten::\w+)(.*)", done.stdout, re.MULTILINE))
        executed = re.findall(r"exec,cpu,(\w+),([^,]+),(\w+),([^,]*)", done.stdout)
        primitives = {(*one[:3], *re.findall(r"\b(?:b?f|[su])\d+\b", one[3])) for one in executed}
        print(
            f"{probe}: {len({name for name, _ in typed})} ATen operators, {len(typed)} with their "
            f"dtypes, and {len(primitives)} of oneDNN's kernels"
        )


if __name__ == "__main__":
    main()
