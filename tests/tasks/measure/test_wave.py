import json
import os
import sys
import time
from pathlib import Path

import psutil
import pytest

from opbench_probe.messages.describing import DescribeBuild
from opbench_probe.messages.timing import TimeBlock
from opbench_tasks.base.cases import Selection
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.probe import Probe
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave

FAULTS = """
import ctypes, json, subprocess
from pathlib import Path

def note(name, value):
    with Path(__file__).with_name(name).open("a") as file:
        print(json.dumps(value), file=file)

def raises():
    raise ValueError("bad shape")

def hangs():
    note("children", subprocess.Popen(["sleep", "600"]).pid)
    ctypes.PyDLL(None).sleep(600)  # Holding the GIL.

def hoards(kept=[]):
    for _ in range(200):
        kept.append(torch.ones(1 << 22))

def chatters():
    print('\\x1eopbench {"value": 1}', flush=True)
    os.write(1, b"noise"), os.write(2, b"noise")
    assert sys.stdin.read() == ""

def meddles():
    torch.set_grad_enabled(False), torch.set_default_dtype(torch.float64)
    torch.backends.mkldnn.enabled = False
    torch.set_default_device("meta"), torch.set_flush_denormal(True)
    torch.backends.mha.set_fastpath_enabled(False)

def looks():
    assert torch.is_grad_enabled() and torch.get_default_dtype() == torch.float32
    assert torch.backends.mkldnn.enabled and torch.empty(0).is_cpu
    assert torch.backends.mha.get_fastpath_enabled() and torch.tensor(1e-40) * 1 > 0

class Fault(op_bench.TorchBenchmarkBase):
    def init(self, op_func):
        self.op_func = op_func
    def forward(self):
        self.op_func()

ops = dict(
    raises=raises, hangs=hangs, hoards=hoards, chatters=chatters, meddles=meddles, looks=looks,
    segfaults=lambda: ctypes.string_at(0), exits=lambda: os._exit(7), quits=lambda: sys.exit(8),
    asks_too_much=lambda: torch.empty(1 << 60, dtype=torch.uint8), naps=lambda: time.sleep(0.02),
)
ops = [{"op_name": name, "op_func": function} for name, function in ops.items()]
op_bench.generate_pt_tests_from_op_list(ops, ONE, Fault)

class Crowded(op_bench.TorchBenchmarkBase):
    # A GPU with memory for two processes.
    def init(self):
        note("tenants", os.getpid())
        tenants = set(Path(__file__).with_name("tenants").read_text().split())
        if sum(Path("/proc", pid).exists() for pid in tenants) > 2:
            raise RuntimeError("CUDA out of memory. Tried to allocate 30.00 GiB")
    def forward(self):
        pass

class Numbered(op_bench.TorchBenchmarkBase):
    def init(self):
        from _testcapi import type_get_version
        note("numbers", type_get_version(torch.Tensor))
    def forward(self):
        pass
op_bench.generate_pt_test(ONE, Numbered)

class InitDies(op_bench.TorchBenchmarkBase):
    def init(self):
        os.abort()

class Tells(op_bench.TorchBenchmarkBase):
    def init(self):
        self.inputs = {"x": torch.rand(2)}
    def forward(self, x):
        if not hasattr(self, "told"):
            self.told = True
            cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
            note("told", dict(
                pid=os.getpid(), x=x.tolist(), threads=torch.get_num_threads(), cores=cores,
                environ=dict(os.environ), api=op_bench.__file__))

op_bench.generate_pt_test(ONE, Crowded)
op_bench.generate_pt_test(ONE, InitDies)
op_bench.generate_pt_test(ONE, Tells)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture(scope="module")
def cases(folder, write_benchmark, find_cases):
    found = find_cases(write_benchmark(folder / "faults.py", FAULTS))
    return {case.op: case for case in found.cases}


@pytest.fixture(scope="module")
def wave():
    with open_wave([Target()], Timing(processes=2, memory_limit_mb=1200)) as wave:
        yield wave


@pytest.mark.parametrize(
    ("op", "status", "words"),
    [
        ("raises", "error", "faults.py:13: ValueError: bad shape"),
        ("segfaults", "crashed", "Segmentation fault"),
        ("exits", "crashed", "exited with status 7"),
        ("quits", "crashed", "SystemExit: 8"),
        ("hoards", "crashed", "out of memory: the probe went past 1200 MB"),
        ("asks_too_much", "skipped", "too large for this machine's memory"),
        ("InitDies", "crashed", "Abort"),
    ],
)
def test_a_failing_case_gets_its_status_and_the_next_runs(wave, cases, op, status, words):
    failed = wave.measure(cases[op])[0]
    assert (failed.status, failed.samples_us) == (status, None)
    assert words in failed.error
    assert wave.measure(cases["looks"])[0].status == "ok"


def test_a_hang_times_out_and_leaves_no_process(cases, folder, alive, wait_until):
    with open_wave([Target()], Timing(processes=1, timeout_s=3)) as wave:
        hung = wave.measure(cases["hangs"])[0]
        assert (hung.status, hung.error) == ("timeout", "no answer in 3 s (timing.timeout_s)")
        grandchild = int((folder / "children").read_text())
        wait_until(lambda: not alive(grandchild), timeout_s=10)
        assert wave.measure(cases["looks"])[0].status == "ok"


@pytest.mark.parametrize("op", ["chatters", "meddles"])
def test_a_case_harms_neither_the_pipe_nor_the_next_case(wave, cases, op):
    assert wave.measure(cases[op])[0].status == "ok"
    assert wave.measure(cases["looks"])[0].status == "ok"


def test_a_slow_case_gets_single_calls_and_few_rounds(wave, cases):
    measured = wave.measure(cases["naps"])[0]
    assert measured.calls_per_block == 1
    assert 3 <= len(measured.samples_us[0]) < 10
    assert min(map(min, measured.samples_us)) >= 20_000


def test_probes_share_inputs_and_cores_but_not_their_layout(cases, folder, monkeypatch, alive):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    asked, send = [], Probe.send

    def spy(probe, request):
        asked.extend([id(probe)] * isinstance(request, TimeBlock))
        return send(probe, request)

    monkeypatch.setattr(Probe, "send", spy)
    with open_wave([Target()], Timing(processes=3, rounds=20, case_budget_s=60)) as wave:
        measured = wave.measure(cases["Tells"], effort=3)[0]
    assert [len(samples) for samples in measured.samples_us] == [len(asked) // 3] * 3
    rounds = [tuple(asked[n : n + 3]) for n in range(0, len(asked), 3)]
    assert all(len(set(order)) == 3 for order in rounds) and len(set(rounds)) > 1

    told = [json.loads(line) for line in (folder / "told").read_text().splitlines()]
    assert len({probe["pid"] for probe in told} - {os.getpid()}) == 3
    assert len({probe["environ"]["PYTHONHASHSEED"] for probe in told}) == 3
    for probe in told:
        assert (probe["x"], probe["threads"], len(probe["cores"])) == (told[0]["x"], 1, 1)
        assert "MALLOC_TRIM_THRESHOLD_" in probe["environ"]
        assert "hunter2" not in str(probe["environ"])
        assert "opbench-probe-" in probe["api"] and not os.access(probe["api"], os.F_OK)
        assert not alive(probe["pid"])


def test_each_probe_numbers_torchs_classes_differently(cases, folder):
    pytest.importorskip("_testcapi")
    with open_wave([Target()], Timing(processes=4, rounds=3)) as wave:
        wave.measure(cases["Numbered"])
    numbers = [*map(int, (folder / "numbers").read_text().split())]
    assert max(numbers) - min(numbers) > 20


@pytest.mark.skipif(sys.platform != "linux", reason="needs posix_fadvise")
def test_two_torches_leave_the_page_cache_with_their_interpreters_and_a_shared_one_stays(
    old_torch, monkeypatch, cases, alive
):
    dropped, advise = [], os.posix_fadvise

    def spy(descriptor, *advice):
        assert advice == (0, 0, os.POSIX_FADV_DONTNEED)
        assert not any(map(alive, interpreters))
        dropped.append(Path(f"/proc/self/fd/{descriptor}").readlink())
        advise(descriptor, *advice)

    monkeypatch.setattr(os, "posix_fadvise", spy)
    for other, expected in (Target(threads=2), 0), (Target(python=str(old_torch)), 2):
        with open_wave([Target(), other], Timing(processes=1)) as wave:
            with wave.lane.built(cases["looks"], Timing()) as sides:
                interpreters = [psutil.Process(side.probes[0].pid).ppid() for side in sides]
            wave.renew(interpreters=False)
            assert not dropped and all(map(alive, interpreters))
            wave.renew(interpreters=True)
        assert len({path for path in dropped if path.name == "libtorch_cpu.so"}) == expected


def test_with_several_threads_only_one_probe_runs_at_a_time(cases, monkeypatch):
    stopped, send = [], Probe.send

    def spy(probe, request):
        send(probe, request)
        if isinstance(request, TimeBlock):
            time.sleep(0.005)  # The other has just been sent its signal.
            stopped.append([p.status() for p in psutil.Process().children(True)].count("stopped"))

    monkeypatch.setattr(Probe, "send", spy)
    with open_wave([Target(), Target(threads=2)], Timing(processes=1, case_budget_s=60)) as wave:
        assert [m.status for m in wave.measure(cases["naps"])] == ["ok", "ok"]
    assert set(stopped[2:]) == {1}


def test_a_case_that_is_short_of_memory_gets_fewer_probes_on_both_sides(cases):
    with open_wave([Target(), Target()], Timing(processes=2)) as wave:
        measured = [wave.measure(cases[op]) for op in ("Crowded", "looks")]
    assert [[len(m.samples_us) for m in sides] for sides in measured] == [[1, 1], [2, 2]]


THREADED = """
class Threaded(op_bench.TorchBenchmarkBase):
    def init(self, threads):
        self.seen = torch.zeros(torch.get_num_threads(), len(os.sched_getaffinity(0)))
    def forward(self):
        pass
class Shy(Threaded):
    def forward(self):
        if torch._C._len_torch_dispatch_stack():
            os.abort()
for benchmark in Threaded, Shy:
    grid = op_bench.cross_product_configs(threads=["all", "one"], tags=["short"])
    op_bench.generate_pt_test(grid, benchmark)
"""


def test_a_case_may_take_all_cores_and_keeps_its_time_if_inspection_fails(
    tmp_path, write_benchmark, wave
):
    suite = (str(write_benchmark(tmp_path / "threaded.py", THREADED)),)
    cases = discover(wave, Selection(suite=suite)).cases
    measured, cores = [wave.measure(case)[0] for case in cases], len(os.sched_getaffinity(0))
    assert [m.inputs for m in measured] == [f"float32[{cores},{cores}]", "float32[1,1]"] * 2
    assert [m.threads for m in measured] == [cores, 1] * 2
    assert [(m.status, m.peak_bytes) for m in measured] == [("ok", 0)] * 2 + [("ok", None)] * 2


@pytest.mark.parametrize("processes", [1, 3])
def test_every_timed_call_has_the_threads_and_the_cores_of_its_case(tmp_path, processes):
    cores = len(os.sched_getaffinity(0))
    (file := tmp_path / "threaded.py").write_text(
        "import opbench, os, torch\n@opbench.benchmark(threads=['all'])\ndef work():\n"
        "    def call():\n"
        f"        assert torch.get_num_threads() == len(os.sched_getaffinity(0)) == {cores}\n"
        "    return call"
    )
    with open_wave([Target()], Timing(processes=processes, rounds=3)) as wave:
        [case] = discover(wave, Selection(suite=(str(file),))).cases
        assert wave.measure(case)[0].status == "ok"


def test_a_wrapper_that_prints_is_a_target(cases, tmp_path):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f'#!/bin/sh\necho welcome\n"{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    with open_wave([Target("wrapped", str(wrapper))], Timing(processes=1)) as wave:
        assert wave.measure(cases["looks"])[0].status == "ok"


def test_the_built_in_suite_runs_on_torch_1_10_with_nothing_installed(old_torch, find_cases):
    target, timing = Target("old", old_torch), Timing(processes=1, rounds=1, block_ms=0.1)
    found, current = find_cases(target=target), find_cases()
    shared = [case for case in current.cases if case.device in ("cpu", "cuda")]
    assert (found.cases, found.broken_files) == (shared, [])
    with open_wave([target], timing) as wave:
        assert wave.probe().ask(DescribeBuild()).torch_version.startswith("1.10")
        cases = [case for case in found.cases if case.device == "cpu"]
        measured = [
            (case.case_name, wave.measure(case, inspect=number % 5 == 0)[0])
            for number, case in enumerate(cases)
        ]
    assert [(name, m.error) for name, m in measured if m.status not in ("ok", "skipped")] == []
    lacking = [(name, m.error) for name, m in measured if m.status == "skipped"]
    # It also lacks many kernels for 16 bits.
    assert [
        name for name, why in lacking if "torch 1.10" not in why and "float16" not in name
    ] == []
    assert len(lacking) < len(measured) / 5


NEIGHBOURLY = """
import random
import _shapes
torch.set_default_dtype(torch.{dtype})

class Shaped(op_bench.TorchBenchmarkBase):
    def init(self, **_):
        import _shapes
        self.x = torch.rand(_shapes.N)
    def forward(self):
        pass

op_bench.generate_pt_test(op_bench.cross_product_configs(
    theirs=[_shapes.DRAWN], mine=[random.random()], n=[1, 2], tags=["short"]), Shaped)
"""


def test_each_file_behaves_as_if_it_were_alone(tmp_path, write_benchmark, wave, find_cases):
    files = {"a/one.py": "float64", "a/two.py": "float32", "b/three.py": "float32"}
    for name, dtype in files.items():
        write_benchmark(tmp_path / name, NEIGHBOURLY.format(dtype=dtype))
    for folder, size in ("a", 8), ("b", 512):
        (tmp_path / folder / "_shapes.py").write_text(
            f"import random, torch\nN, DRAWN = {size}, random.random()\n"
            f"torch.library.define('{folder}::only_once', '() -> ()')"
        )
    cases = find_cases(tmp_path).cases
    measured = [wave.measure(case)[0] for case in reversed(cases)]  # Not in the order of planning.
    expected = ["float32[512]"] * 2 + ["float32[8]"] * 2 + ["float64[8]"] * 2
    assert [m.error or m.inputs for m in measured] == expected
