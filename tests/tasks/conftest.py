import contextlib
import secrets
import sys
from dataclasses import replace

import numpy as np
import pytest

from opbench_probe.messages.checking import Agreement
from opbench_tasks.base.cases import Selection
from opbench_tasks.compare import settle
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave
from opbench_tasks.pipeline import baselines, leads
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.pipeline.open_baselines import OpenBaseline
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.deciding import decide
from opbench_tasks.track.listing import list_alerts
from opbench_tasks.track.snapshots import read_ledger
from tests.invented_wave import InventedWave
from tests.tasks.gpu_nights import GpuNights, invented_rows, recorded_rows


class Track:
    """Each night has a build of its own, named by its number, in which cases take given times."""

    def __init__(self, folder, add_run):
        self.settings, self.store = load_settings(store=str(folder)), Store(str(folder))
        self.builds, self.facts, self.gone, self.met = {}, {}, set(), []
        self._add_run, self._draw, self._noise = add_run, np.random.default_rng(0), 0
        self.why_gone = "it is gone"

    def target(self, name):
        return Target(name, sys.executable, env={"BUILD": name})

    def night(self, times, lost=(), noise=0.003, finish=True, plan=None, facts=(), **columns):
        name = str(len(self.builds) + 1)
        self.facts[name] = dict(facts)
        self.builds[name], self._noise, self.met, self.explained = times, noise, [], []
        outcomes = {case: None if case in lost else time for case, time in times.items()}
        named = {role: self.target(build) for role, build in (plan or {}).items()}
        named["target"] = self.target(name)
        run_id = self._add_run(self.store, outcomes, plan=named, **self.describe(name), **columns)
        return self.resume(run_id, finish)

    def resume(self, run_id, finish=True):
        stored = self.store.read_plan(run_id)
        name = stored.target.name
        with contextlib.ExitStack() as stack:
            ledger = read_ledger(self.store, stored.track, before=run_id)
            tonight = Build.of(stored.target, self.describe(name))
            work = baselines.Baselines(self.settings, self.store, stored, ledger, tonight, stack)
            work.settle(lambda: stored.target)
        return finish_run(self.settings, run_id, {}) if finish else run_id

    def describe(self, name):
        return {"build_id": name, "torch_version": name, "torch_commit": None, "versions": {}}

    def open_baseline(self, settings, plan, wanted, stack):
        target = getattr(wanted, "target", wanted)
        build = Build.of(target, self.describe(target.name))
        if target.name in self.gone:
            return OpenBaseline(build, None, self.why_gone)
        return OpenBaseline(build, target)

    def inquire(self, inquiries, sides, *_, **__):
        for inquiry in inquiries:
            self.explained.append(inquiry.case.case_id)
            inquiry.differences = [f"{inquiry.case.case_id} differs from {sides[1].name}"]
            inquiry.script = f"# ``` {inquiry.case.case_id}\n"

    @contextlib.contextmanager
    def open_wave(self, sides, *_):
        self.met += [side.name for side in sides[1:]]
        yield InventedWave(lambda case: self._measure_all(sides, case))

    def _measure_all(self, sides, case):
        own, *others = (self._measure(side.name, case) for side in sides)
        if others and own.outputs and others[0].outputs:
            same = own.outputs == others[0].outputs
            change = None if same else f"output is {own.outputs}"
            own = replace(own, against_baseline=Agreement("same" if same else "differs", change))
        return [own, *others]

    def _measure(self, build, case):
        time = self.builds[build].get(case.case_id, "error")
        if isinstance(time, str):
            return Measurement(time, f"it was {time}")
        samples = time * np.exp(self._draw.normal(0, self._noise, (4, 1)))
        return Measurement("ok", samples_us=samples.tolist(), **self.facts.get(build, {}))

    def decide(self, kind, subject, note="", until=None):
        decide(self.store, kind, subject, note, until)

    def alerts(self):
        rows = reversed(list_alerts(self.store))
        return [(r.state, r.last_good_build_id, r.first_bad_build_id) for r in rows]


@pytest.fixture
def track(tmp_path, add_run, monkeypatch):
    track = Track(tmp_path, add_run)
    monkeypatch.setattr(settle, "open_wave", track.open_wave)
    monkeypatch.setattr(baselines, "open_baseline", track.open_baseline)
    monkeypatch.setattr(leads, "inquire", track.inquire)
    return track


@pytest.fixture(scope="session")
def gpu_nights(tmp_path_factory):
    """Two nights that tests only read. In the second, on a slower machine, two cases get slower."""
    nights = GpuNights(tmp_path_factory.mktemp("gpu"), invented_rows())
    nights.night()
    nights.night(kernels=["add_large_cuda"], launches=["add_small_cuda"], machine=1.1)
    return nights


@pytest.fixture(scope="session")
def h100_nights(tmp_path_factory):
    """The night that was recorded on an H100, and one with a slower kernel and a slower launch."""
    nights = GpuNights(tmp_path_factory.mktemp("h100"), recorded_rows())
    nights.night()
    nights.night(kernels=["sigmoid_large_cuda"], launches=["add_small_cuda"])
    return nights


@pytest.fixture
def store(request, tmp_path, monkeypatch):
    """A folder, unless the test's parameter `store` names an S3 server."""
    kind = getattr(request, "param", "folder")
    aws = {} if kind == "folder" else request.getfixturevalue("s3_servers")(kind)[1]
    for name, value in aws.items():
        monkeypatch.setenv(name, value)
    store = Store(f"s3://opbench/{secrets.token_hex(6)}" if aws else str(tmp_path / "store"))
    store.open_for_writing()
    return store


@pytest.fixture(scope="session")
def find_cases():
    """Lists a suite's cases, in a fresh probe."""

    def find(*suite, target=None, **choice):
        with open_wave([target or Target()], Timing(), pinned=False) as wave:
            return discover(wave, Selection(suite=tuple(map(str, suite)), **choice))

    return find
