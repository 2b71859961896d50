"""Has the release write a store, opens that here, and runs the commands of the release's docs.

python benchmarks/upgrade.py RELEASE

RELEASE is a checkout of commit ca38691. Commands that need a server or a GPU are only listed.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

SUITE = """
import operator_benchmark as op_bench, ops, torch

class Swish(op_bench.TorchBenchmarkBase):
    def init(self, M, N, device, K=1):
        self.inputs = {"x": torch.rand(M, N, K)}
        self.set_module_name("swish" if K == 1 else "add")
    def forward(self, x):
        return ops.swish(x) if x.shape[2] == 1 else x + x

class Add(Swish):
    pass

for kind, sizes in (Swish, dict(M=[256], N=[256])), (Add, dict(M=[64], N=[64], K=[64])):
    configs = op_bench.cross_product_configs(**sizes, device=["cpu"], tags=["short"])
    op_bench.generate_pt_test(configs, kind)
if __name__ == "__main__":
    op_bench.benchmark_runner.main()
"""
CONFIG = """
compare.threshold_percent = 25
post.hook = {{ kind = "webhook", url = "env:HOOK" }}
targets.old = {{ python = "{python}", env.PYTHONPATH = "{folder}/old" }}
targets.new = {{ python = "{python}", env.PYTHONPATH = "{folder}/new" }}
"""
FILES = {
    "my_test.py": SUITE,
    "old/ops.py": "def swish(x):\n    return x * x.sigmoid()\n",
    "new/ops.py": "def swish(x):\n    return x * x.sigmoid().exp().log().exp().log()\n",
    "train.py": "import torch\ntorch.rand(8, 64, requires_grad=True).sin().sum().backward()\n",
    "ci.log": "# Benchmarking PyTorch: add\n# Mode: Eager\n# Name: add_M1_cpu\n"
    "# Input: M: 1, device: cpu\nForward Execution Time (us) : 2.5\n",
}
NEEDS_MORE = r"opbench (deploy|check-gpu|doctor)|~/caffe2|^(?!opbench |python my_test)"
TABLES = "results", "comparisons", "runs", "alerts"


class Hook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def main() -> int:
    release, faults = Path(sys.argv[1]).absolute(), 0
    hook = HTTPServer(("127.0.0.1", 0), Hook)
    threading.Thread(target=hook.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        config = CONFIG.format(python=sys.executable, folder=folder)
        for name, text in (FILES | {"two.toml": config, "nightly.toml": config}).items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOOK": f"http://127.0.0.1:{hook.server_port}/",
            "OPBENCH_CONFIG": f"{folder}/nightly.toml",
            "OPBENCH_SUITE": f"{folder}/my_test.py",
            "OPBENCH_TARGET": "new",
            "XDG_CACHE_HOME": folder,
        }

        def run(command: str, by_release: bool = False) -> subprocess.CompletedProcess[str]:
            parts = [release, release / "flows", release / "probe"] if by_release else []
            own = {"PYTHONPATH": os.pathsep.join(map(str, [*parts, f"{folder}/old"]))}
            words = shlex.split(command, comments=True)
            return subprocess.run(words, cwd=folder, env=env | own, capture_output=True, text=True)

        def answer(sql: str, by_release: bool = False) -> list[dict[str, object]]:
            done = run(f"opbench query {shlex.quote(sql)} --format json", by_release)
            rows: list[dict[str, object]] = json.loads(done.stdout)
            return rows

        for command in "run --target old", "run --target new", "compact", "run --target new":
            run(f"opbench {command}", by_release=True).check_returncode()
        assert json.loads(Path(folder, "opbench-store/opbench.json").read_text()) == {"format": 1}
        pages = [release / "README.md", *sorted(release.glob("docs/*.md"))]
        text = "\n".join(page.read_text() for page in pages)
        queries = [f"from {table}" for table in TABLES] + re.findall(
            r"```sql\n(.*?)```", text, re.S
        )
        for sql in queries:
            was, now = (sorted(answer(sql, old), key=str) for old in (True, False))
            is_same = len(was) == len(now) and all(map(_holds, now, was))
            faults += not is_same
            print(
                "the same" if is_same else "DIFFERS ",
                f"{len(now):2} rows:",
                " ".join(sql.split())[:70],
            )

        runs, [alert] = answer("from runs order by run_id"), answer("from alerts")
        ours = {
            "3f9c01ab": str(alert["alert_id"]),
            r"\d{8}-\d{6}-\w{7}": str(runs[-1]["run_id"]),
            "s3://opbench/store": "opbench-store",
            "configs/nightly.toml": "nightly.toml",
            r"torch==2\.13\.0": "old",
            r"torch==2\.14\.1|\./\.venv": "new",
            r"add,(bmm|mm)": "add",
            "march.csv ": "",
            "2027-02-01": "2999-01-01",
        }
        blocks = re.findall(r"```sh\n(.*?)```", text, re.S)
        commands = dict.fromkeys(
            line.partition(" #")[0].strip() for b in blocks for line in b.splitlines()
        )
        # An alert that is accepted cannot be muted, and one of a void run is gone.
        for command in sorted(filter(None, commands), key=lambda c: ("void" in c, "accept" in c)):
            if re.search(NEEDS_MORE, command):
                print("not run ", command)
                continue
            own = command
            for theirs, mine in ours.items():
                own = re.sub(theirs, mine, own)
            done = run(own)
            may_find = re.match("opbench (compare|explain|bisect|alerts reproduce)", own)
            works = done.returncode in ((0, 1) if may_find else (0,))
            faults += not works
            print("works   " if works else f"FAILS: {done.stderr[-500:]}", command, flush=True)
    return bool(faults)


def _holds(now: object, was: object) -> bool:
    """Say whether a value has all that the earlier one had. It may have further fields."""
    if isinstance(was, dict) and isinstance(now, dict):
        return all(name in now and _holds(now[name], value) for name, value in was.items())
    if isinstance(was, list) and isinstance(now, list):
        return len(was) == len(now) and all(map(_holds, now, was))
    return now == was


if __name__ == "__main__":
    sys.exit(main())
