"""Lanes and forks, with real probes."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from opbench_tasks.base.cases import Selection
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure import cores
from opbench_tasks.measure.cache_budget import CacheBudget
from opbench_tasks.measure.cores import Caches
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave

TIMING = Timing(processes=1, rounds=3, block_ms=0.2)
TELLS = """
import json
class Tells(op_bench.TorchBenchmarkBase):
    def init(self, n, threads):
        self.name = f"{threads}{n}"
    def forward(self):
        cores = sorted(os.sched_getaffinity(0))
        told = [self.name, os.getpid(), os.getppid(), cores, time.monotonic()]
        with open(__file__ + ".told", "a") as file:
            print(json.dumps(told), file=file)
        time.sleep(0.005)
grid = op_bench.cross_product_configs(n=range(4), threads=["one", "all"], tags=["short"])
op_bench.generate_pt_test(grid, Tells)
"""
needs_two_cores = pytest.mark.skipif(
    len(cores.lane_cores(Timing(), 1)) < 2, reason="needs two cores"
)


@pytest.fixture(scope="module")
def wave():
    with open_wave([Target(), Target()], TIMING) as wave:
        yield wave


@pytest.fixture
def time_files(tmp_path, write_benchmark):
    def time(wave, screened=(), **sources):
        files = [str(write_benchmark(tmp_path / f"{n}.py", text)) for n, text in sources.items()]
        jobs = [
            Job(c, screened=screened) for c in discover(wave, Selection(suite=tuple(files))).cases
        ]
        return {timed.job.case.case_name: timed.measurements for timed in wave.measure_each(jobs)}

    return time


def told(tmp_path):
    return [json.loads(line) for line in (tmp_path / "a.py.told").read_text().splitlines()]


@needs_two_cores
def test_both_sides_share_a_lane_and_a_case_on_all_threads_has_the_machine(
    wave, time_files, tmp_path
):
    assert len(time_files(wave, a=TELLS)) == 8
    calls = told(tmp_path)
    placements = {(name, tuple(own)) for name, _, _, own, _ in calls if name.startswith("one")}
    assert (
        len(placements) == 4
        and len({own for _, own in placements}) > 1
        and {len(own) for _, own in placements} == {1}
    )
    moments = {
        kind: [at for name, *_, at in calls if name.startswith(kind)] for kind in ("one", "all")
    }
    assert max(moments["all"]) < min(moments["one"])


def test_a_wave_has_new_forks_of_the_interpreters_that_planned(wave, time_files, tmp_path):
    planner = psutil.Process(wave.probe().pid).ppid()
    waves, ids = [], []
    for interpreters in False, False, True:
        wave.renew(interpreters)
        time_files(wave, a=TELLS.replace("range(4)", "[0]"))
        waves.append([{call[n] for call in told(tmp_path)} for n in (1, 2)])
        ids.append(wave.id.split("."))
        (tmp_path / "a.py.told").unlink()
    (forks, parents), (later_forks, same_parents), (_, new_parents) = waves
    assert len(parents) == 2 and planner in parents == same_parents
    assert forks.isdisjoint(later_forks) and parents.isdisjoint(new_parents)
    assert ids[0][0] == ids[1][0] != ids[2][0] and ids[0] != ids[1]


def test_an_interpreter_with_a_thread_of_its_own_is_not_forked(time_files, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()"
    )
    with open_wave([Target(env={"PYTHONPATH": str(tmp_path)})], TIMING) as wave:
        found = time_files(wave, a=TELLS.replace("range(4)", "[0]"))
        assert [measured.status for [measured] in found.values()] == ["ok", "ok"]
        assert {call[2] for call in told(tmp_path)} == {os.getpid()}
        generation = wave.id.partition(".")[0]
        wave.renew(interpreters=False)
        assert not wave.id.startswith(generation)
        with open_wave([wave.target], TIMING) as twin, ThreadPoolExecutor() as threads:
            assert len({*threads.map(lambda one: one.probe().pid, [wave, twin])}) == 2


def test_whatever_a_file_sets_holds_for_it_alone(wave, time_files):
    looks = """
class {0}(op_bench.TorchBenchmarkBase):
    def init(self, seen):
        pass
    def forward(self):
        assert state() == {1}
def state():
    return [torch.is_anomaly_enabled(), hasattr(torch, "patched"), "SET_BY_A" in os.environ]
op_bench.generate_pt_test(op_bench.cross_product_configs(seen=[state()], tags=["short"]), {0})
"""
    sets = "torch.autograd.set_detect_anomaly(True)\ntorch.patched = os.environ['SET_BY_A'] = '1'"
    found = time_files(
        wave, a=sets + looks.format("A", [True] * 3), b=looks.format("B", [False] * 3)
    )
    assert {name: [m.error for m in sides] for name, sides in found.items()} == {
        "A_seen[True,True,True]": [None, None],
        "B_seen[False,False,False]": [None, None],
    }


def test_a_large_block_is_mapped_afresh_whatever_an_earlier_case_has_freed(time_files, tmp_path):
    source = """
import resource
class Block(op_bench.TorchBenchmarkBase):
    def init(self, mb):
        self.mb = mb
        if mb == 1:  # It leaves a hole in the heap.
            hole = [torch.ones(4 << 20) for _ in range(8)]
    def forward(self):
        before = resource.getrusage(0).ru_minflt
        torch.ones(self.mb << 18)
        with open(__file__ + ".told", "a") as file:
            print([self.mb, os.getpid(), resource.getrusage(0).ru_minflt - before], file=file)
op_bench.generate_pt_test(op_bench.cross_product_configs(mb=[1, 40], tags=["short"]), Block)
"""
    with open_wave([Target()], Timing(processes=1, rounds=3, lanes=1)) as wave:
        time_files(wave, a=source)
    calls = told(tmp_path)
    assert (
        min(faults for _, pid, faults in calls if pid == calls[-1][1]) >= 10
    )  # Even in huge pages.


def test_a_case_that_drifts_gets_no_time(wave, time_files):
    source = """
class Counts(op_bench.TorchBenchmarkBase):
    def init(self):
        self.calls = 0
    def forward(self):
        self.calls += 1
        end = time.thread_time_ns() + 30_000 + 1000 * self.calls
        while time.thread_time_ns() < end:
            pass
op_bench.generate_pt_test(ONE, Counts)
"""
    for measured in time_files(wave, screened=(0,), a=source)["Counts_"]:
        assert (measured.status, measured.samples_us) == ("error", None)
        assert "drifts from call to call" in measured.error


def test_a_fork_ends_with_a_killed_parent(alive, wait_until):
    program = """if True:
        import time
        from opbench_tasks.measure.wave import Target, Timing, open_wave
        with open_wave([Target()], Timing()) as wave:
            wave.probe().pause()
            print(wave.probe().pid, flush=True)
            time.sleep(600)
    """
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.send_signal(signal.SIGKILL)
    wait_until(lambda: not alive(pid), timeout_s=10)
    assert not alive(pid)


def test_lanes_are_physical_cores_within_the_quota(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(cores, "physical_core", lambda core: core // 2 * 2)
    monkeypatch.setattr(cores, "cpu_quota", lambda: 3.5)
    assert cores.lane_cores(Timing(), 1) == [[7], [5], [3]]
    assert cores.lane_cores(Timing(lanes=2), 1) == [[7], [5]]
    assert cores.lane_cores(Timing(), 2) == [[5, 7]]
    assert cores.lane_cores(Timing(cores=(0, 1)), 2) == [[0, 1]]


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "250000 100000"}, 2.5),
        ({"cpu.max": "max 100000"}, float("inf")),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, float("inf")),
    ],
)
def test_a_containers_quota_is_read(tmp_path, files, quota):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert cores.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(
    ("held", "wanted", "fits"), [(900, 10, True), (40, 60, True), (41, 60, False), (900, 11, False)]
)
def test_cases_are_timed_together_only_if_they_fit_the_shared_cache(held, wanted, fits):
    budget, entered = CacheBudget(Caches(own_bytes=10, shared_bytes=100)), threading.Event()

    def enter():
        with budget.claim(wanted):
            entered.set()

    with budget.claim(held):
        threading.Thread(target=enter).start()
        assert entered.wait(10 if fits else 0.1) == fits
    assert entered.wait(10)
