"""How long a large run takes to plan and dispatch, and what share of a long shard is not timing.

python benchmarks/scale.py

The aims: 50,000 cases are dispatched within 60 s, and a shard of over ten minutes spends less than
5% of its time outside its cases.
"""

import sys
import tempfile
from datetime import datetime
from pathlib import Path

from infra.trial_stack import Run, TrialStack, trial_stack

SUITE = """
import torch, operator_benchmark as op_bench
class Abs(op_bench.TorchBenchmarkBase):
    def init(self, op_func, n):
        self.inputs = {{"x": torch.rand(n, 64)}}
    def forward(self, x):
        return x.abs()
ops = [{{"op_name": f"op{{n}}", "op_func": None}} for n in range({ops})]
configs = op_bench.cross_product_configs(n=range(1, {cases} + 1), tags=["short"])
op_bench.generate_pt_tests_from_op_list(ops, configs, Abs)
"""


def run(stack: TrialStack, ops: int, cases: int, pool: str) -> tuple[Run, list[Run]]:
    (stack.folder / "suite.py").write_text(SUITE.format(ops=ops, cases=cases))
    stack.deploy(f"suite = 'suite.py'\n{pool}")
    parent = stack.ended(stack.begin(), timeout_s=3600)
    print(parent["state_name"], parent["state"]["message"] or "", file=sys.stderr)
    return parent, [child for child in stack.children(parent["id"]) if child["work_pool_name"]]


def seconds(start: str, end: str) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def main() -> int:
    with (
        tempfile.TemporaryDirectory() as folder,
        trial_stack(Path(folder), "minio") as stack,
    ):
        parent, shards = run(stack, 500, 100, "pools.idle.devices = 'cpu'")  # It has no worker.
        dispatch_s = seconds(parent["created"], max(shard["created"] for shard in shards))
        size = stack.record(parent["name"], "plan")["size"]
        print(
            f"{size:,} cases in {len(shards)} shards: dispatched after {dispatch_s:.0f} s",
            flush=True,
        )

        parent, [shard] = run(stack, 200, 40, "pools.opbench-cpu = {devices = 'cpu', shards = 1}")
        shard_s = seconds(shard["created"], shard["end_time"])
        rows = stack.rows(parent["name"])
        share = 1 - sum(row["duration_s"] for row in rows) / shard_s
        print(f"a shard of {len(rows):,} cases took {shard_s:.0f} s, {share:.1%} of it beside them")
    return not (dispatch_s < 60 and shard_s >= 600 and share < 0.05)


if __name__ == "__main__":
    sys.exit(main())
