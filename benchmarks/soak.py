"""Small runs under random kills and outages. Each case must be stored once, or reported missing.

python benchmarks/soak.py --s3 minio|seaweedfs [--runs 100] [--seed 0]

The watch reports what a fault leaves unreported, and pandas, DuckDB and Polars read throughout.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from infra.outside_readers import OutsideReaders
from infra.s3_server import BUCKET
from infra.trial_stack import TrialStack, trial_stack
from opbench_tasks.store.layout import RUN_ID_PATTERN

SUITE = """
import time, torch, operator_benchmark as op_bench
class Naps(op_bench.TorchBenchmarkBase):
    def init(self, op_func, n):
        pass
    def forward(self):
        time.sleep(0.08)
ops = [{"op_name": name, "op_func": None} for name in "abcdef"]
configs = op_bench.cross_product_configs(n=range(4), tags=["short"])
op_bench.generate_pt_tests_from_op_list(ops, configs, Naps)
"""
CONFIG = """
suite = "suite.py"
deadline_hours = 0.1
timing = { processes = 1, rounds = 3 }
pools.opbench-cpu = { devices = "cpu", shards = 2 }
"""
FAULTS = ["shard", "worker", "s3", "prefect", "parent", "cancel"]
RESUMED = 0.5  # The share of the runs without a parent that are not left to the watch.
AT_REST_S = 30


def strike(stack: TrialStack, fault: str, flow_run: str, draw: random.Random) -> None:
    if fault == "cancel":
        stack.api(f"flow_runs/{flow_run}/set_state", state={"type": "CANCELLING"})
    elif fault in ("shard", "parent"):
        stack.kill_runs("opbench-cpu" if fault == "shard" else "opbench")
    else:
        stack.kill("opbench-cpu" if fault == "worker" else fault)
        time.sleep(draw.uniform(0, 20))
        stack.heal()


def night(stack: TrialStack, faults: list[str], draw: random.Random) -> tuple[str, list[str]]:
    """How the run ended, and what is wrong with it."""
    flow_run = stack.begin()
    while not re.fullmatch(RUN_ID_PATTERN, run_id := stack.flow_run(flow_run)["name"]):
        if stack.flow_run(flow_run)["state_type"] in ("FAILED", "CRASHED"):
            return "not planned", ["it failed before any fault"]
        time.sleep(0.5)
    stored_first = draw.choice([0, 4, 8, 12, 16])  # By progress, so that a slow machine is hit too.
    while len(stack.rows_under_way(run_id)) < stored_first:
        if stack.flow_run(flow_run)["end_time"]:
            break
        time.sleep(0.5)
    for fault in faults:
        time.sleep(draw.uniform(0, 2 if stored_first else 15))
        strike(stack, fault, flow_run, draw)
    ending = "its parent is dead"
    if not {"parent", "prefect"} & set(faults):
        ending = stack.ended(flow_run)["state_name"]
    elif not stack.record(run_id, "outcome") and draw.random() < RESUMED:
        ending = f"resumed, {stack.ended(stack.begin(run_id=run_id))['state_name']}"
    if is_watched := not stack.record(run_id, "outcome"):
        ending += f", watched, {watch(stack, run_id)}"
    stack.ended(stack.begin("scheduled"))

    plan, outcome = (stack.record(run_id, name) for name in ("plan", "outcome"))
    if outcome is None:
        return ending, ["it has no report"]
    planned = {c["case_id"] for s in plan["shards"] for b in s["batches"] for c in b["cases"]}
    stored, lost = Counter(row["case_id"] for row in stack.rows(run_id)), outcome["lost_case_ids"]
    live = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "CANCELLING"]}}
    shards = {"tags": {"all_": [run_id]}, "state": live}
    wrong = {
        "a case is stored twice": max(stored.values(), default=1) > 1,
        "a case is neither stored nor reported": planned != {*stored, *lost},
        "it lost cases, though it ran to its end": lost and not (is_watched or "cancel" in faults),
        "a shard is still queued or running": stack.api("flow_runs/filter", flow_runs=shards),
        "a probe is left": probes(),
    }
    return f"{ending}, {len(stored)} stored, {len(lost)} missing", [w for w in wrong if wrong[w]]


def watch(stack: TrialStack, run_id: str) -> str:
    """Run the watch once the run has come to rest, with its deadline moved into the past."""
    deadline = time.monotonic() + AT_REST_S
    running = {"tags": {"all_": [run_id]}, "state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
    while time.monotonic() < deadline and stack.api("flow_runs/filter", flow_runs=running):
        time.sleep(1)
    plan = stack.record(run_id, "plan") | {"deadline": "2020-01-01T00:00:00Z"}
    stack.s3.put_object(Bucket=BUCKET, Key=f"store/runs/{run_id}/plan.json", Body=json.dumps(plan))
    return str(stack.ended(stack.begin("hourly"))["state_name"])


def probes() -> list[psutil.Process]:
    """They end with their shard, which takes a moment."""
    mark = os.environ["SOAK"]
    found = psutil.process_iter(["cmdline", "environ"])
    ours = [p for p in found if (p.info["environ"] or {}).get("SOAK") == mark]
    left = [p for p in ours if "opbench-probe-" in " ".join(p.info["cmdline"] or ())]
    return psutil.wait_procs(left, timeout=15)[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--s3", choices=["minio", "seaweedfs"], required=True)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    draw, bad = random.Random(given.seed), 0
    folder = Path(tempfile.mkdtemp(prefix="opbench-soak-"))
    print(f"The logs stay in {folder}")
    os.environ["SOAK"] = str(folder)
    with trial_stack(folder, given.s3) as stack:
        (folder / "suite.py").write_text(SUITE)
        stack.deploy(CONFIG)
        os.environ |= {name: value for name, value in stack.env.items() if name.startswith("AWS_")}
        for number in range(1, given.runs + 1):
            faults, started = draw.sample(FAULTS, draw.choice([1, 1, 2])), time.monotonic()
            with OutsideReaders(f"s3://{BUCKET}/store", every_s=2) as readers:
                ending, wrong = night(stack, faults, draw)
            wrong += readers.wrong_answers + ([] if "s3" in faults else readers.errors)
            bad += bool(wrong)
            took = f"{time.monotonic() - started:.0f} s"
            print(
                number, "+".join(faults), took, ending, *map(str.upper, wrong), sep="; ", flush=True
            )
    print(f"{given.runs - bad} of {given.runs} runs were sound")
    return bool(bad)


if __name__ == "__main__":
    sys.exit(main())
