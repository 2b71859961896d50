"""The logic around a GPU, on an invented NVML and invented probes."""

import itertools
import os
import time
from types import SimpleNamespace

import pynvml
import pytest

from opbench_probe.messages.timing import (
    BlockSize,
    BlockTimes,
    Build,
    Built,
    ChooseTimer,
    TimeBlock,
    WarmUp,
)
from opbench_probe.runtime.tf32 import uses_tf32
from opbench_tasks.base.cases import Case
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure import cards, contenders, crew, gpu_watch, memory, reservations, wave
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing

CASE = Case("id", "mm", "mm", "cuda", "forward", "short", {}, "file", "config")
HEAT = pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
CAP = pynvml.nvmlClocksThrottleReasonSwPowerCap


@pytest.fixture
def nvml(monkeypatch):
    """Four cards: two beside the cores 0 to 3, and two beside 64 to 67."""
    card = SimpleNamespace(mhz=1900, throttles=itertools.repeat(0), pids=[], load=0, mode=0)
    answers = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 4,
        "DeviceGetHandleByIndex": int,
        "DeviceGetUUID": lambda n: f"GPU-{'abcd'[n] * 4}",
        "DeviceGetCpuAffinity": lambda n, _: [15, 0] if n < 2 else [0, 15],
        "DeviceGetClockInfo": lambda *_: card.mhz,
        "DeviceGetMaxClockInfo": lambda *_: 2000,
        "DeviceGetCurrentClocksEventReasons": lambda _: next(card.throttles),
        "DeviceGetComputeRunningProcesses": lambda _: [SimpleNamespace(pid=n) for n in card.pids],
        "DeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=card.load),
        "DeviceGetComputeMode": lambda _: card.mode,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_watch, "_COOL_DOWN_S", 0)
    monkeypatch.setattr(gpu_watch, "_looks", {})
    monkeypatch.setattr(cards, "_LONGEST_SAMPLE_S", 0)
    cards.all_cards.cache_clear()
    yield card
    cards.all_cards.cache_clear()


@pytest.fixture
def host(monkeypatch):
    """Cores 0 to 3 and 64 to 67, on which each odd one is the hyperthread of the one before."""
    host = SimpleNamespace(affinity={0, 1, 2, 3, 64, 65, 66, 67})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(host.affinity))
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, cores: setattr(host, "affinity", cores))
    monkeypatch.setattr(reservations, "physical_core", lambda core: core // 2 * 2)
    return host


def test_each_gpu_gets_cores_of_its_own_on_its_node(nvml, host, monkeypatch):
    def shares(threads=1, **timing):
        return {
            s.card.index: s.cores
            for s in reservations.possible_reservations(Timing(**timing), threads, True)
        }

    assert shares() == {0: [0, 1], 1: [2, 3], 2: [64, 65], 3: [66, 67]}
    assert shares(threads=3)[3] == [64, 65, 66, 67]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, GPU-bb")
    assert shares() == {3: [66, 67], 1: [2, 3]}
    assert shares(cores=(1,)) == {3: [1], 1: [1]}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert reservations.possible_reservations(Timing(), 1, True) == [
        reservations.Reservation(sorted(host.affinity))
    ]


def test_a_shard_takes_a_gpu_that_is_free_and_shows_probes_no_other(nvml, host, tmp_path):
    timing = Timing(lock_folder=str(tmp_path))
    _, others_locks = reservations._wait_for_one(
        reservations.possible_reservations(timing, 1, True), tmp_path
    )
    with others_locks, reservations.reserve(timing, cuda=True):
        assert (Target().environment()["CUDA_VISIBLE_DEVICES"], host.affinity) == (
            "GPU-bbbb",
            [2, 3],
        )
    assert "CUDA_VISIBLE_DEVICES" not in os.environ and len(host.affinity) == 8


class Probe:
    """Each block takes a microsecond more than the last. A target's env makes it fail."""

    def __init__(self, target):
        self.env, self.usable, self.is_poisoned = target.env, True, False

    def close(self):
        self.usable = False

    def ask(self, request):
        if isinstance(request, Build):
            self.graphs, self.blocks = request.graphs, itertools.count()
            if "REFUSED" in self.env:
                raise ProbeFailure("error", "CUDA-capable device(s) is/are busy or unavailable")
            return Built("", [], 0, 1 << 30, False, None, None, "cuda:0", "off", 1, 1)
        if isinstance(request, ChooseTimer):
            return self.env.get("TIMER") or ("graph" if self.graphs else "events")
        if isinstance(request, TimeBlock):
            if request.timer == "graph" and "IN_A_GRAPH" in self.env:
                self.env["tries"] = self.env.get("tries", 0) + 1
                raise ProbeFailure(self.env["IN_A_GRAPH"], "not while capturing")
            self.is_poisoned |= bool(self.env.pop("ASSERTS", False))
        if self.is_poisoned:
            raise ProbeFailure("error", "CUDA error: device-side assert triggered")
        if isinstance(request, TimeBlock):
            return BlockTimes(next(self.blocks) * 1e3, 1, 1, 0)
        return BlockSize(1, 0, 1e3, 1) if isinstance(request, WarmUp) else True


def ask_each(asked):
    def reply(probe, request):
        try:
            return probe.ask(request)
        except ProbeFailure as failure:
            return failure

    return [reply(*pair) for pair in asked]


class Side:
    residents = None

    def __init__(self, target):
        self.target = target

    def probe(self, *_):
        return Probe(self.target)

    def launch(self, *_):
        return False

    ready = learn_imports = launch


@pytest.fixture
def open_wave(nvml, monkeypatch):
    for module in contenders, crew:
        monkeypatch.setattr(module, "ask_each", ask_each)
    timing = Timing(processes=2, rounds=4, case_budget_s=60, inspect=False)
    return lambda **env: wave.Wave([Side(Target(env=env)), Side(Target())], timing, pinned=False)


def test_the_watch_never_sleeps_between_two_rounds(nvml, open_wave, monkeypatch):
    steps, ask = [], Probe.ask
    monkeypatch.setattr(Probe, "ask", lambda *own: steps.append(type(own[1])) or ask(*own))
    monkeypatch.setattr(time, "sleep", lambda _: steps.append("sleep"))
    nvml.throttles, nvml.pids = iter([HEAT, 0, HEAT, 0, 0, 0]), range(9)
    assert [m.status for m in open_wave().measure(CASE)] == ["ok", "ok"]
    assert steps.count("sleep") == 2 and TimeBlock not in steps[steps.index("sleep") :]


def test_a_round_on_a_throttled_gpu_is_dropped_for_both_sides(nvml, open_wave):
    nvml.throttles = iter([HEAT, 0, CAP, HEAT, 0, 0])
    for measured in open_wave().measure(CASE):
        assert measured.samples_us == [[2, 3, 5, 6]] * 2
        assert (measured.dropped_rounds, measured.gpu_mhz, measured.timer) == (2, 1900, "graph")


@pytest.mark.parametrize(
    ("state", "why"),
    [
        ({"pids": range(5), "load": 60}, "another process uses the GPU"),
        ({"load": 60}, "another process uses the GPU"),  # A container hides it.
        ({"mhz": 1200, "throttles": itertools.repeat(CAP)}, "power cap holds it at 1200 MHz"),
    ],
)
def test_a_gpu_that_stays_disturbed_gives_no_time_and_no_verdict(nvml, open_wave, state, why):
    vars(nvml).update(state)
    measured, trial = open_wave().measure(CASE), Trial(CASE, Rules(), 1)
    trial.add("wave", *measured)
    assert [m.status for m in measured] == ["skipped", "skipped"]
    assert trial.undecided and why in trial.result.reason


def test_an_idle_context_disturbs_nothing_and_a_process_counts_once(nvml, open_wave):
    nvml.pids = [1, 1, 2, 3, 4, 5]
    assert cards.visible_cards()[0].processes() == 5
    assert [m.status for m in open_wave().measure(CASE)] == ["ok", "ok"]


def test_a_card_that_admits_one_process_says_so(nvml, open_wave):
    nvml.mode = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    for measured in open_wave(REFUSED="1").measure(CASE):
        assert measured.status == "skipped" and "compute mode" in measured.error


@pytest.mark.parametrize("status", ["uncapturable", "crashed"])
def test_if_one_side_cannot_use_a_graph_neither_does_and_none_tries_again(open_wave, status):
    probes = open_wave(IN_A_GRAPH=status)
    for _ in range(2):
        assert [m.timer for m in probes.measure(CASE)] == ["events", "events"]
    assert probes.target.env["tries"] == 2  # Once in each of its probes.


@pytest.mark.parametrize("own", ["synchronize", "launch"])
def test_sides_that_need_different_timers_get_one_that_serves_both(open_wave, own):
    assert [m.timer for m in open_wave(TIMER=own).measure(CASE)] == ["synchronize"] * 2


def test_tf32_applies_only_to_the_operators_that_use_it():
    assert uses_tf32("cuda:0", ["convolution"]) and uses_tf32("cuda", ["_cudnn_rnn"])
    assert not (uses_tf32("cpu", ["convolution"]) or uses_tf32("cuda", ["mm", "add"]))


def test_a_device_side_assert_costs_one_case(open_wave):
    probes = open_wave(ASSERTS="once")
    statuses = [[m.status for m in probes.measure(CASE)] for _ in range(2)]
    assert statuses == [["error", "ok"], ["ok", "ok"]]


def test_fewer_probes_run_in_a_small_container(tmp_path):
    (tmp_path / "memory.stat").write_text(f"anon {1 << 28}\nfile {1 << 30}\n")
    (tmp_path / "memory.max").write_text(f"{1 << 29}\n")
    assert memory.free_bytes(tmp_path) == 1 << 28
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.free_bytes(tmp_path) > 1 << 28
    assert [memory.MemoryBudget(Timing(), gb << 30).most_probes for gb in (0, 2, 64)] == [1, 2, 4]
