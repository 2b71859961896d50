"""A track whose builds and timings are invented. Its baselines, ledger and reports are real."""

import contextlib
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from unittest import mock

import numpy as np

from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.compare import settle
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.target import Target
from opbench_tasks.pipeline import baselines
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.pipeline.open_baselines import OpenBaseline
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.records import Batch, Plan, Shard, ShardRecord, new_run_id
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.snapshots import read_ledger
from tests.invented_wave import InventedWave

CASES = {n: Case(n, n, n[0], "cpu", "forward", "short", {}, "f.py", n) for n in ("a1", "a2", "b1")}
POOLS = ("x86", "arm")
_SETTINGS = load_settings(compare={"max_waves": 4}, explain={"budget_minutes": 0})


@dataclass
class Run:
    plan: Plan
    build: int
    method: int
    surroundings: dict  # By case: a factor that every build's time has on that night.
    timed: dict = field(default_factory=dict)  # By pool: the weather that its shard had.


class World:
    """Every build lies in one place, as in an environment that is upgraded, and is kept."""

    cases, hours_apart = CASES, 12

    def __init__(self, folder):
        self.settings = _SETTINGS.model_copy(update={"store": str(folder)})
        self.store, self.runs = Store(str(folder)), {}
        self.builds = [dict.fromkeys(self.cases, 100.0)]  # True times, or None for a crash.
        self.method = 1  # Another starts new series.
        self.evicted = {}  # By build: whether it is gone for good.
        self.surroundings = dict.fromkeys(self.cases, 1)
        self._noise, self._tonight, self._shards_weather, self._waves = 0, None, None, Counter()

    def plan(self, pools=POOLS[:1], anchor=None, baseline=None):
        due = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=self.hours_apart * len(self.runs))
        shards = [
            Shard(
                number=n,
                pool=pool,
                batches=[Batch(number=n, op="a", device="cpu", cases=[*self.cases.values()])],
            )
            for n, pool in enumerate(pools)
        ]
        named = {"anchor": anchor, "baseline": baseline}
        plan = Plan(
            run_id=new_run_id(due, "nightly"),
            started_at=due,
            track="nightly",
            selection=Selection(),
            broken_files=[],
            shards=shards,
            **{
                role: Target(str(n), env={"AT": str(n)})
                for role, n in named.items()
                if n is not None
            },
        )
        self.store.write_plan(plan)
        self.runs[plan.run_id] = Run(plan, len(self.builds) - 1, self.method, {**self.surroundings})
        return self.runs[plan.run_id]

    def time(self, run, shard, weather="calm"):
        """A `noisy` shard decides little, and a `starved` one has next to no budget.

        A `slow` machine is so all night, which the control shows. A `spell` hides from the control,
        and lasts for each case's first two waves.
        """
        self._tonight, self._shards_weather = run, weather
        self._waves.clear()
        plan, store = run.plan.part([shard]), self.store
        build, self._noise = self._build(run.build), 0.3 if weather == "noisy" else 0.003
        marks = {f"the file {case}.json": str(n) for case, n in run.surroundings.items()}
        record = ShardRecord(build=build, surroundings=marks | {"the variable JOB": plan.run_id})
        store.write_shard_record(plan.run_id, shard.number, record)
        rows = [self._row(run, plan, shard.pool, case, build) for case in self.cases.values()]
        store.write_results(plan.run_id, shard.number, rows)
        rules = replace(self.settings.compare, budget_s=1e-9 if weather == "starved" else 1e9)
        settings = self.settings.model_copy(update={"compare": rules})
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(settle, "open_wave", self._open_wave))
            stack.enter_context(mock.patch.object(baselines, "open_baseline", self._open_baseline))
            ledger = read_ledger(store, plan.track, before=plan.run_id)
            work = baselines.Baselines(settings, store, plan, ledger, build, stack)
            work.settle(lambda: Target(str(run.build)))
        store.mark_finished(plan.run_id, shard.number)
        run.timed[shard.pool] = weather

    def finish(self, run):
        return finish_run(self.settings, run.plan.run_id, run.plan.problem_for_every_shard("lost"))

    def night(self, weather="calm", **plan):
        run = self.plan(**plan)
        for shard in run.plan.shards:
            self.time(run, shard, weather)
        return self.finish(run)

    def change(self, **times):
        self.builds.append(self.builds[-1] | times)

    def evict(self, build, for_good=True):
        self.evicted[build] = for_good

    def _build(self, number, target=None):
        return Build(target or Target(), str(number), "2", None, {}, {"ops": str(number)})

    def _row(self, run, plan, pool, case, build):
        found = self._measure(int(build.build_id), case)
        facts = dict.fromkeys(["target", "allocator"], "x") | {"method_version": str(run.method)}
        facts |= {"run_id": plan.run_id, "started_at": plan.started_at, "track": plan.track}
        facts |= {"pool": pool, "testbed": pool, "threads": 1, "duration_s": 1, "pinned_cores": []}
        facts |= {"build_id": build.build_id, "torch_version": "2", "versions": {}}
        timed = {"median_us": np.median(found.samples_us), "inputs": ""} if found.samples_us else {}
        return asdict(case) | asdict(found) | facts | timed

    def _open_baseline(self, settings, plan, wanted, stack):
        build = wanted if isinstance(wanted, Build) else self._build(wanted.name, wanted)
        if isinstance(wanted, Build) and (number := int(build.build_id)) in self.evicted:
            if self.evicted[number]:
                return OpenBaseline.replaced(build, "it was evicted")
            return OpenBaseline(build, None, "only another worker has it")
        return OpenBaseline(build, Target(build.build_id))

    @contextlib.contextmanager
    def _open_wave(self, sides, *_):
        def measure(case):
            self._waves[case.case_id] += 1
            in_a_spell = self._shards_weather == "spell" and self._waves[case.case_id] <= 2
            return [self._measure(int(side.name), case, 2.5**in_a_spell) for side in sides]

        yield InventedWave(measure)

    def _measure(self, build, case, spell=1):
        if not (time_us := self.builds[build][case.case_id]):
            return Measurement("crashed", "it crashed")
        # Every wave scatters alike, or chance would give a false verdict now and then.
        scatter = self._noise * np.array([[-1.5], [-0.5], [0.5], [1.5]])
        machine = 2 if self._shards_weather == "slow" else 1
        time_us *= self._tonight.surroundings[case.case_id] * machine * spell
        return Measurement(
            "ok", samples_us=(time_us * np.exp(scatter)).tolist(), control_us=machine
        )
