"""A year of invented nights, in rows that are as wide and as hard to compress as real ones.

Series have noise of 1 to 4%, the machine is slow on some nights, and one series of a hundred has a
step of 20% on the last night.
"""

import functools
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from opbench_probe.base.protocol import digest
from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.measure.target import Target
from opbench_tasks.store import compaction, gathering, layout, tables
from opbench_tasks.store.records import Batch, Plan, Shard, new_run_id
from opbench_tasks.store.schema import RESULTS
from opbench_tasks.store.store import Store
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import (
    BaselineComparison,
    Role,
    read_pool_run,
    read_pool_runs,
    write_comparisons,
)
from opbench_tasks.track.snapshots import read_ledger, write_ledger
from opbench_tasks.trends import deriving, pairs

NIGHTS, PER_OPERATOR, STEP_EVERY = 365, 40, 100
_PROCESSES, _ROUNDS, _WAVES, _ORIGIN_NIGHTS = 4, 10, 3, 30


class Year:
    def __init__(self, store: Store, series: int) -> None:
        self.store, self.cases = store, [_case(number) for number in range(series)]
        self._draw = draw = np.random.default_rng(0)
        self._days = [datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(NIGHTS)]
        self.runs = [new_run_id(day, "nightly") for day in self._days]
        self._controls_us = np.where(draw.random(NIGHTS) < 0.03, 45.0, 30.0)
        noise = draw.normal(0, draw.uniform(0.01, 0.04, (series, 1)), (series, NIGHTS))
        self._times_us = self._controls_us * np.exp(noise + draw.uniform(-3, 5, (series, 1)))
        self._times_us[::STEP_EVERY, -1] *= 1.2

    def write_past(self) -> None:
        """As the reports would have left it, but without the shards' many small files first."""
        self.store.open_for_writing()
        for night, run_id in enumerate(self.runs[:-2]):
            data = tables.as_sorted_parquet(self._results(night), gathering.ROW_GROUPS)
            self.store.files.write(layout.run_key("results", run_id, 1), data)
        ledger, plan = read_ledger(self.store, "nightly"), self.write_night(-2)
        gathering.gather(self.store, plan)
        ledger.take_in(plan.run_id, read_pool_runs(self.store, plan), [])
        ledger.runs[:0] = self.runs[:-2]
        self._give_usual_times(ledger)
        write_ledger(self.store, ledger)
        table = self.store.read_series("nightly", plan.run_id)
        for night, run_id in enumerate(self.runs[:-2]):
            self.store.files.write(f"runs/{run_id}/finished/0", b"finished\n")
            self.store.write_series("nightly", run_id, _replaced(table, self._tonight(night)))
        self._write_pairs(plan.run_id)
        list(compaction.compact(self.store, pairs.compact_pairs))

    def _give_usual_times(self, ledger: Ledger) -> None:
        """Each usual time has moved halfway towards each night's time."""
        nights, weights = slice(-6, -1), np.array([1, 1, 2, 4, 8]) / 16
        usual_us = np.exp(np.log(self._times_us[:, nights]) @ weights).tolist()
        control_us = float(np.exp(np.log(self._controls_us[nights]) @ weights))
        by_case = dict(zip((case.case_id for case in self.cases), usual_us, strict=True))
        for one in list(ledger.all_series()):
            ledger.put(replace(one, usual_us=by_case[one.case_id], usual_control_us=control_us))

    def _write_pairs(self, last_run: str) -> None:
        """Each build has met the one before, and a tenth of the series their origin too."""
        table, count = deriving.pairs_of(self.store, last_run), len(self.cases)
        numbers = {case.case_id: number for number, case in enumerate(self.cases)}
        table = table.take(np.argsort([numbers[str(one)] for one in table["case_id"]]))
        keys = [*map(digest, range(NIGHTS - 2)), str(table["build_key"][0])]
        for night, run_id in enumerate(self.runs[:-1]):
            origin = night - 2 - (night - 2) % _ORIGIN_NIGHTS
            is_due = (self._draw.random(count) < 0.07) | ((night - 1) % _ORIGIN_NIGHTS == 0)
            lengths = (night > 0) * (1 + (is_due & (origin >= 0)))
            offsets: Any = np.append(0, np.cumsum(lengths))
            is_second = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
            entries: dict[str, Any] = {
                "baseline_keys": np.array([keys[night - 1], keys[origin]])[is_second],
                "log_ratios": self._draw.normal(0, 0.006, offsets[-1]).astype(np.float32),
                "errors": self._draw.uniform(0.006, 0.012, offsets[-1]).astype(np.float32),
            }
            own = {name: pa.ListArray.from_arrays(offsets, entries[name]) for name in entries}
            rows = _replaced(
                table, self._tonight(night) | own | {"build_key": [keys[night]] * count}
            )
            pairs.write_pairs(self.store, run_id, rows)

    def write_night(self, night: int) -> Plan:
        """Through the calls that a shard makes."""
        operators = groupby(self.cases, lambda case: case.op)
        batches = [
            Batch(number=number, op=op, device="cpu", cases=list(cases))
            for number, (op, cases) in enumerate(operators)
        ]
        plan = Plan(
            run_id=self.runs[night],
            started_at=self._days[night],
            track="nightly",
            target=Target("nightly", env={"NIGHT": self.runs[night]}),
            selection=Selection(),
            broken_files=[],
            shards=[Shard(number=0, pool="cpu", batches=batches)],
        )
        self.store.start_run(plan)
        table = self._results(night)
        for batch in batches:
            rows = table.slice(batch.number * PER_OPERATOR, PER_OPERATOR).to_pylist()
            self.store.write_results(plan.run_id, batch.number, rows)
        self.store.mark_finished(plan.run_id, 0)
        return plan

    def write_comparisons(self, plan: Plan) -> None:
        """Of the last night with the one before. It confirms the steps."""
        night = read_pool_run(self.store, plan)
        [baseline] = read_ledger(self.store, plan.track, plan.run_id).needed_builds().values()
        for number, case in enumerate(self.cases):
            stepped, time_us = number % STEP_EVERY == 0, self._times_us[number, -1]
            ratio = self._draw.normal(1.2 if stepped else 1, 0.005)
            sides = time_us * self._draw.normal(1, 0.015, (2, _WAVES, _PROCESSES))
            row = Comparison(
                **{name: getattr(case, name) for name in ("case_id", "case_name", "op", "device")},
                direction=case.direction,
                verdict=Verdict.SLOWER if stepped else Verdict.SAME,
                ratio=ratio,
                ratio_low=ratio - 0.02,
                ratio_high=ratio + 0.02,
                baseline_us=time_us / ratio,
                candidate_us=time_us,
                waves=_WAVES,
                threshold_percent=3,
                wave_ids=[digest(wave) for wave in range(_WAVES)],
                baseline_processes_us=(sides[0] / ratio).tolist(),
                candidate_processes_us=sides[1].tolist(),
            )
            comparison = BaselineComparison(Role.BASELINE, baseline, row)
            night.comparisons[case.case_id] = {comparison.key: comparison}
        write_comparisons(self.store, night)

    def _results(self, night: int) -> pa.Table:
        times_us, count = self._times_us[:, night], len(self.cases)
        samples = times_us[:, None] * self._draw.normal(1, 0.02, (count, _PROCESSES * _ROUNDS))
        nested: Any = pa.array(samples.ravel())
        for size in _ROUNDS, _PROCESSES:
            offsets: Any = np.arange(0, len(nested) + 1, size)
            nested = pa.ListArray.from_arrays(offsets, nested)
        noisy = ("iqr_us", "process_sd_us", "duration_s")
        own = {name: self._draw.uniform(0.1, 0.3, count) for name in noisy} | {
            "samples_us": nested,
            "started_at": [self._days[night]] * count,
            "build_id": [digest(night % NIGHTS)] * count,
            "torch_version": [f"2.14.0.dev{self._days[night]:%Y%m%d}"] * count,
            "torch_commit": [(digest(night % NIGHTS) * 3)[:40]] * count,
            "calls_per_block": np.ceil(1000 / times_us).astype(int),
            "warmup_calls": self._draw.integers(3, 300, count),
        }
        return _replaced(self._constant, own | self._tonight(night))

    def _tonight(self, night: int) -> dict[str, Any]:
        count = len(self.cases)
        return {
            "run_id": [self.runs[night]] * count,
            "build": [f"nightly: torch 2.14.0.dev{self._days[night]:%Y%m%d}"] * count,
            "median_us": self._times_us[:, night],
            "control_us": self._controls_us[night] * self._draw.normal(1, 0.002, count),
        }

    @functools.cached_property
    def _constant(self) -> pa.Table:
        texts: dict[str, Any] = {
            field.name: field.name for field in RESULTS if field.type == pa.string()
        }
        common = texts | {"track": "nightly", "pool": "cpu", "status": "ok", "error": None}
        common |= {"threads": 1, "pinned_cores": [1], "versions": {}, "duration_s": 0}
        rows = [
            common | asdict(case) | {"inputs": f"2*float32[{case.params['M']},512]"}
            for case in self.cases
        ]
        return pa.Table.from_pylist(rows, RESULTS)


def _case(number: int) -> Case:
    op, size = f"op{number // PER_OPERATOR}", str(8 * (1 + number % PER_OPERATOR // 2))
    name, direction = f"{op}_M{size}_N512_cpu", "backward" if number % 2 else "forward"
    params = {"M": size, "N": "512", "device": "cpu"}
    return Case(digest(number), name, op, "cpu", direction, "short", params, "f.py", digest(name))


def _replaced(table: pa.Table, columns: dict[str, Any]) -> pa.Table:
    return pa.table([columns.get(n, table[n]) for n in table.column_names], schema=table.schema)
