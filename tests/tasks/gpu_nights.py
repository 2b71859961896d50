"""Nights on a CPU pool and a GPU pool, from given results. Only the timing is invented."""

import contextlib
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest

from opbench_flows.blocks import read_block
from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.compare import settle
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.roofline import roofline
from opbench_tasks.measure.target import Target
from opbench_tasks.pipeline import baselines
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.pipeline.open_baselines import OpenBaseline
from opbench_tasks.pipeline.publish import publish
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.records import Batch, Plan, Shard, new_run_id
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.snapshots import read_ledger
from tests.conftest import ROOT
from tests.invented_wave import InventedWave

H100_NIGHT = ROOT.parent / "shared/data/h100/night.parquet"
_SCATTER = np.exp(0.002 * np.array([[-1.5], [-0.5], [0.5], [1.5]]))
# By name and direction: the side of its matrices, the CPU's time, the kernel's and the launch's.
_INVENTED = {
    ("add_small", "forward"): (8, 2.11, 1, 7.93),
    ("add_small", "backward"): (8, 1.16, None, 53.4),
    ("add_medium", "forward"): (256, 9, 2, 8),  # The kernel and the launch each beat the CPU.
    ("add_large", "forward"): (2048, 4321, 50, 10),
    ("gather_large", "backward"): (1024, 861.5, 14, 44),
}


def recorded_rows():
    if not H100_NIGHT.exists():
        pytest.skip("needs the night that was recorded on an H100")
    return pq.read_table(H100_NIGHT).to_pylist(maps_as_pydicts="strict")


def invented_rows():
    rows = []
    for (name, direction), (side, cpu_us, kernel_us, launch_us) in _INVENTED.items():
        on_the_gpu = {"timer": "graph", "median_us": kernel_us, "launch_us": launch_us}
        if not kernel_us:  # Its launch is timed twice, and the two differ a little.
            on_the_gpu = {"timer": "launch", "median_us": launch_us, "launch_us": launch_us + 1.4}
        by_device = {
            "cpu": {"pool": "opbench-cpu", "timer": "host", "median_us": cpu_us},
            "cuda": {"pool": "opbench-gpu", "l2_cache": "warm", **on_the_gpu},
        }
        for device, own in by_device.items():
            row = dict.fromkeys(["allocator", "method_version", "benchmark_version"], "1") | own
            row |= {"case_id": f"{name}-{direction}-{device}", "case_name": f"{name}_{device}"}
            row |= {"op": name.partition("_")[0], "device": device, "direction": direction}
            row |= {"tag": "short", "file": "f.py", "params": {"n": str(side), "device": device}}
            row |= {"framework": "pytorch", "mode": "eager", "status": "ok", "testbed": device}
            row |= {"threads": 1, "duration_s": 1, "pinned_cores": []}
            row |= {"inputs": f"2*float32[{side},{side}]", "bytes_moved": 12 * side**2}
            rows.append(row | {"limit_gb_per_s": 2800 if device == "cuda" else 20})
    return rows


class GpuNights:
    def __init__(self, folder, rows):
        self.settings = load_settings(store=str(folder), explain={"budget_minutes": 0})
        self.folder, self.store, self.reports = folder, Store(str(folder)), []
        self._rows, self._builds = {row["case_id"]: row for row in rows}, []

    def night(self, kernels=(), launches=(), machine=1):
        """Slow those forward cases' kernels by 20% and launches by 50%, and report on the night.

        The stored results are `machine` times as long as those that the comparisons measure.
        """
        self._builds.append((kernels, launches))
        build, due = len(self._builds) - 1, datetime(2026, 3, 1, tzinfo=UTC)
        due += timedelta(days=build)
        pools = sorted({row["pool"] for row in self._rows.values()})
        plan = Plan(
            run_id=new_run_id(due),
            started_at=due,
            track="nightly",
            target=Target(str(build), env={"BUILD": str(build)}),
            selection=Selection(),
            broken_files=[],
            shards=[self._shard(number, pool) for number, pool in enumerate(pools)],
        )
        self.store.write_plan(plan)
        for shard in plan.shards:
            rows = [self._result(plan, case, build, machine) for case in shard.cases()]
            self.store.write_results(plan.run_id, shard.number, rows)
            self._compare(plan.part([shard]), Build.of(plan.target, rows[0]))
        self.reports.append(finish_run(self.settings, plan.run_id, {}))
        assert publish(self.reports[-1], read_block) == []
        return self.reports[-1]

    def _shard(self, number, pool):
        names = [field.name for field in fields(Case)]
        cases = [
            Case(**{n: row[n] for n in names if n in row}, config_id=row["case_id"])
            for row in self._rows.values()
            if row["pool"] == pool
        ]
        batch = Batch(number=number, op=cases[0].op, device=cases[0].device, cases=cases)
        return Shard(number=number, pool=pool, batches=[batch])

    def _result(self, plan, case, build, machine):
        row = self._rows[case.case_id] | {"run_id": plan.run_id, "started_at": plan.started_at}
        row |= {"track": plan.track, "target": plan.target.name, "build_id": str(build)}
        row |= {"torch_version": "2", "torch_commit": None, "versions": {}}
        if row["status"] != "ok":
            return row
        median_us, launch_us = (us and us * machine for us in self._times_us(build, case))
        work = ("bytes_moved", "flops", "limit_gb_per_s", "limit_gflop_per_s")
        found = Measurement("ok", launch_us=launch_us, **{name: row.get(name) for name in work})
        rates = roofline(found, median_us, case.direction)
        rates["bound"] = row.get("bound", rates["bound"])
        samples_us = (median_us * _SCATTER).tolist()
        return (
            row | rates | {"median_us": median_us, "launch_us": launch_us, "samples_us": samples_us}
        )

    def _times_us(self, build, case):
        row, (kernels, launches) = self._rows[case.case_id], self._builds[build]
        name = case.case_name if case.direction == "forward" else None
        median_us, launch_us = row["median_us"], row.get("launch_us")
        median_us *= 1.2 if name in kernels else 1
        return median_us, launch_us and launch_us * (1.5 if name in launches else 1)

    def _compare(self, plan, build):
        def open_baseline(settings, plan, wanted, stack):
            return OpenBaseline(wanted, wanted.target)

        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(settle, "open_wave", self._open_wave))
            stack.enter_context(mock.patch.object(baselines, "open_baseline", open_baseline))
            ledger = read_ledger(self.store, plan.track, before=plan.run_id)
            work = baselines.Baselines(self.settings, self.store, plan, ledger, build, stack)
            work.settle(lambda: plan.target)

    @contextlib.contextmanager
    def _open_wave(self, sides, *_):
        yield InventedWave(lambda case: [self._measure(int(side.name), case) for side in sides])

    def _measure(self, build, case):
        row = self._rows[case.case_id]
        if row["status"] != "ok":
            return Measurement(row["status"], row["error"])
        median_us, launch_us = self._times_us(build, case)
        return Measurement(
            "ok",
            timer=row["timer"],
            samples_us=(median_us * _SCATTER).tolist(),
            launch_us=launch_us,
            launches_us=launch_us and (launch_us * _SCATTER).tolist(),
        )
