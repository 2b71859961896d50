from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from opbench_tasks.cases import Case, Selection
from opbench_tasks.measure.target import Target
from opbench_tasks.store.records import Batch, Plan, Shard, new_run_id


@pytest.fixture
def add_run():
    """Stores an invented run. Each case maps to its time, a status, or None for a lost row.

    The part of a case's name before a colon is its operator.
    """
    days = count()

    def add(store, outcomes, selection=None, track="nightly", broken_files=(), plan=(), **columns):
        started_at = datetime(2026, 1, 30, tzinfo=UTC) + timedelta(days=next(days))
        names = {n: columns.get("case_name", n) for n in outcomes}
        cases = [
            Case(n, name, n.partition(":")[0], "cpu", "forward", "short", {"M": "8"}, "f.py", n)
            for n, name in names.items()
        ]
        batches = [Batch(number=n, op=c.op, device="cpu", cases=[c]) for n, c in enumerate(cases)]
        plan = Plan(
            run_id=new_run_id(started_at),
            started_at=started_at,
            track=track,
            selection=selection or Selection(),
            broken_files=list(broken_files),
            shards=[Shard(number=0, pool="pool", batches=batches)],
            **{"target": Target(), **dict(plan)},
        )
        store.write_plan(plan)
        common = dict.fromkeys(["target", "build_id", "testbed", "method_version"], "x") | {
            "run_id": plan.run_id,
            "started_at": started_at,
            "track": track,
            "threads": 1,
            "duration_s": 1,
            "allocator": "fixed",
            "pinned_cores": [],
            "torch_version": "2.13.0",
            "versions": {},
        }
        for number, (case, outcome) in enumerate(zip(cases, outcomes.values(), strict=True)):
            if isinstance(outcome, str):
                row = {"status": outcome, "error": f"it was {outcome}"}
            elif outcome is not None:
                samples = [[outcome * factor] for factor in (0.99, 1, 1, 1.01)]
                row = {"status": "ok", "median_us": outcome, "samples_us": samples, "inputs": ""}
            else:
                continue
            store.write_results(plan.run_id, number, [common | asdict(case) | row | columns])
        return plan.run_id

    return add
