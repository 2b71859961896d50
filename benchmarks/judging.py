"""Time and memory to report on 20,000 series with 365 nights of history and no baseline.

The history is invented: noise of 1 to 4%, a machine that is slow on some nights, and a recent
step of 20% in one series of a hundred.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from opbench_tasks.cases import Case, Selection
from opbench_tasks.store.records import Batch, Plan, Shard, new_run_id
from opbench_tasks.store.store import Store
from opbench_tasks.track.night import read_nights
from opbench_tasks.track.snapshots import read_ledger, write_ledger

SERIES, NIGHTS, PER_BATCH, STEP_AGE = 20_000, 365, 100, 6
TARGET_S, TARGET_BYTES = 60, 2e9
CASES = [
    Case(f"c{n}", f"c{n}", f"op{n // PER_BATCH}", "cpu", "forward", "short", {}, "f.py", f"c{n}")
    for n in range(SERIES)
]


def write_run(store: Store, day: datetime, times_us: list[float], control_us: float) -> str:
    batches = [
        Batch(number=n // PER_BATCH, op=CASES[n].op, device="cpu", cases=CASES[n : n + PER_BATCH])
        for n in range(0, SERIES, PER_BATCH)
    ]
    plan = Plan(
        run_id=new_run_id(day),
        started_at=day,
        track="nightly",
        selection=Selection(),
        broken_files=[],
        shards=[Shard(number=0, pool="cpu", batches=batches)],
    )
    store.write_plan(plan)
    texts = ["target", "build_id", "testbed", "method_version", "allocator", "torch_version"]
    common = {
        **dict.fromkeys([*texts, "inputs"], "x"),
        **{"run_id": plan.run_id, "started_at": day, "track": plan.track, "status": "ok"},
        **{"threads": 1, "duration_s": 1, "pinned_cores": [], "versions": {}},
        "control_us": control_us,
        "pool": "cpu",
    }
    for batch in batches:
        rows = [
            common | asdict(case) | {"median_us": us, "samples_us": [[us] * 10] * 4}
            for case, us in zip(batch.cases, times_us[batch.number * PER_BATCH :], strict=False)
        ]
        store.write_results(plan.run_id, batch.number, rows)
    return plan.run_id


def write_history(store: Store) -> None:
    """Reporting reads whole results of the last two runs alone, so the rest have only series."""
    draw = np.random.default_rng(0)
    controls_us = np.where(draw.random(NIGHTS) < 0.03, 45.0, 30.0)
    times_us = controls_us * np.exp(
        draw.normal(0, draw.uniform(0.01, 0.04, (SERIES, 1)), (SERIES, NIGHTS))
    )
    times_us[::100, -STEP_AGE:] *= 1.2
    days = [datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(NIGHTS)]
    last, _ = (write_run(store, days[n], list(times_us[:, n]), controls_us[n]) for n in (-2, -1))
    ledger = read_ledger(store, "nightly")
    ledger.take_in(last, read_nights(store, store.read_plan(last)))
    ledger.runs[:0] = map(new_run_id, days[:-2])
    write_ledger(store, "nightly", ledger)
    table = store.read_series("nightly", last)
    for night, run_id in enumerate(ledger.runs[:-1]):
        changed = {
            "run_id": pa.repeat(run_id, SERIES),
            "median_us": pa.array(times_us[:, night]),
            "control_us": pa.repeat(controls_us[night], SERIES),
        }
        columns = [changed.get(name, table[name]) for name in table.column_names]
        store.write_series("nightly", run_id, pa.table(columns, schema=table.schema))


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        write_history(Store(folder))
        command = [sys.executable, "-m", "opbench", "report", f"--store={folder}", "--format=json"]
        with tempfile.TemporaryFile() as output:
            started = time.monotonic()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
            wall_s, peak_bytes = time.monotonic() - started, usage.ru_maxrss * 1024
            output.seek(0)
            moved = [row["verdict"] in ("slower", "faster") for row in json.load(output)]
    found = sum(moved[::100])
    print(f"{wall_s:.0f} s (target {TARGET_S}), {peak_bytes / 1e9:.2f} GB (target 2)")
    print(f"steps found: {found} of {SERIES // 100}; other suspects: {sum(moved) - found}")
    return 0 if not status and wall_s < TARGET_S and peak_bytes < TARGET_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
