"""Which processes time what, on the tests' own device and on the CPU. Each is counted."""

import itertools
import json
import textwrap
from pathlib import Path

import pytest

from opbench_tasks.base.cases import Selection
from opbench_tasks.compare.contest import Contest
from opbench_tasks.compare.ranked import rows_of
from opbench_tasks.compare.ranking import by_case, hold_contests
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave
from tests.conftest import ROOT

TIMING = Timing(processes=2)
START = """
import itertools
import json, os, time, torch
def note(*what):
    with open(os.environ["NOTES"], "a") as file:
        print(json.dumps([os.getpid(), *what]), file=file)
def spin(us):
    end = time.thread_time_ns() + 1000 * us
    while time.thread_time_ns() < end:
        pass
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notes")


@pytest.fixture(scope="module")
def wave(folder):
    env = {"PYTHONPATH": str(ROOT / "tests/npu"), "NPU_HAS": "events,sleep"}
    env |= {"NPU_LOG": str(folder / "opened"), "NOTES": str(folder / "notes")}
    timing = Timing(processes=2, writable=(str(folder),))
    with open_wave([Target(env=env, imports=("late_npu",))], timing) as wave:
        yield wave


@pytest.fixture
def cases_of(wave, folder, tmp_path):
    def find(source):
        (file := tmp_path / "cases.py").write_text(START + textwrap.dedent(source))
        cases = discover(wave, Selection(suite=(str(file),))).cases
        wave.close()
        for name in "opened", "notes":
            (folder / name).write_text("")
        return cases

    return find


@pytest.fixture
def notes(folder):
    return lambda name="notes": [*map(json.loads, (folder / name).read_text().splitlines())]


def ranked(wave, cases):
    contests = [Contest(own, Rules(), must_agree=True) for own in by_case(cases, ())]
    hold_contests(contests, wave, Rules(max_waves=4), shown=False)
    return [row for contest in contests for row in rows_of(contest, False, "")]


def test_two_processes_hold_a_device_from_wave_to_wave_and_build_anew_in_each(
    wave, cases_of, notes
):
    cases = cases_of("""
        import opbench
        @opbench.benchmark(us=[100, 200], device="npu")
        def kernel(us, device):
            note(us)
            x = torch.rand(8, device=device)
            return lambda: torch.ops.npu.work(x, us, 0)
    """)
    first_calls = []
    with open_wave([wave.target], TIMING):  # As a shard has its target open, around its waves.
        for _ in range(3):
            with open_wave([wave.target], TIMING) as own:
                timed = own.measure_each([Job(case) for case in cases])
                first_calls.append({bool(one.measurements[0].first_call_us) for one in timed})
    assert len(notes("opened")) == 2 and len(notes()) == 2 * 2 * 3
    assert first_calls == [{True}, {False}, {False}]


@pytest.mark.slow
def test_a_kernels_change_is_confirmed_in_fresh_processes_and_the_rest_need_none(
    wave, cases_of, notes
):
    cases = cases_of("""
        import opbench
        @opbench.benchmark(factor=[1, 11], device="npu")
        def kernel(factor, device):
            note(factor)
            x, us = torch.rand(8, device=device), 100 * (factor if "SLOWED" in os.environ else 1)
            return lambda: torch.ops.npu.work(x, us, 0)
    """)
    rules = Rules(launch_threshold_percent=1000)
    slowed = Target(env=wave.target.env | {"SLOWED": "1"}, imports=wave.target.imports)
    trials = [Trial(case, rules, 2) for case in cases]
    settle(trials, [slowed, wave.target], TIMING, rules, shown=False)
    assert [(t.result.verdict, t.result.waves) for t in trials] == [("same", 1), ("slower", 2)]
    assert [len({pid for pid, own in notes() if own == factor}) for factor in (1, 11)] == [4, 8]


def test_a_variants_time_is_its_own_timers_beside_one_that_synchronises(wave, cases_of, notes):
    cases = cases_of("""
        import opbench
        @opbench.benchmark(device="npu")
        def kernel(device):
            x, work = torch.rand(8, device=device), torch.ops.npu.work
            def waits():
                result = work(x, 50_000, 0)  # A clear loser, even beside a busy neighbour.
                torch.npu.synchronize()
                return result
            quick, slow = lambda: work(x, 20, 300), lambda: work(x, 200, 0)
            return {"quick": quick, "slow": slow, "waits": waits}
    """)
    quick, slow, waits = ranked(wave, cases)
    assert [row.timer for row in (quick, slow, waits)] == ["events", "events", "synchronize"]
    assert [quick.time_us, slow.time_us] == pytest.approx([20, 200], rel=0.02)
    assert (slow.verdict, slow.ratio) == ("slower", pytest.approx(10, rel=0.02))
    # By the host's clock the reference takes as long as its launch.
    assert waits.verdict == "slower" and waits.ratio < 300 and "synchronize" in waits.reason
    assert len(notes("opened")) == 2


def test_variants_take_turns_in_one_process_on_the_same_inputs(wave, cases_of, notes):
    cases = cases_of("""
        import opbench
        @opbench.benchmark
        def double():
            x = torch.ones(4)
            note("init")
            def checked(us, call):
                def variant(is_first=[True]):
                    is_first and is_first.pop() and note(us)
                    assert x[0] <= 1  # The check of outputs scales it down.
                    spin(us)
                    return call()
                return variant
            return {
                "reference": checked(200, lambda: x.add_(x)),
                "in place": checked(20, lambda: x.mul_(2)),
                "slow": checked(2000, lambda: x + x),
            }
    """)
    assert [row.verdict for row in ranked(wave, cases)] == ["reference", "faster", "slower"]
    together = []
    for process in {pid for pid, _ in notes()}:  # The check of outputs makes fresh inputs later.
        first, *rest = [what for pid, what in notes() if pid == process]
        assert first == "init"
        together.append(sorted(itertools.takewhile(lambda what: what != "init", rest)))
    # A later wave has the reference, and only the variants that are still undecided.
    assert [20, 200, 2000] in together
    assert all(calls in ([], [20, 200], [200, 2000], [20, 200, 2000]) for calls in together)


@pytest.mark.parametrize("fault", ["1 / 0", "os.abort()", "torch.set_grad_enabled(False)"])
def test_a_variant_harms_no_other(wave, cases_of, fault):
    cases = cases_of(f"""
        import opbench
        @opbench.benchmark
        def harm():
            def sound(us):
                return lambda: spin(us if torch.is_grad_enabled() else 9000) or 1.0
            def harmful():
                if os.path.exists(__file__ + ".listed"):
                    {fault}
                return spin(2000) or 1.0
            return dict(reference=sound(200), harmful=harmful, later=sound(20))
    """)
    Path(f"{cases[0].file}.listed").touch()
    harmful = "slower" if "grad" in fault else "failed"
    assert [row.verdict for row in ranked(wave, cases)] == ["reference", harmful, "faster"]


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    ("harm", "is_harmed"),
    [
        ("os.environ['QUICK'] = '1'", "os.environ.get('QUICK')"),
        ("json.quick = True", "hasattr(json, 'quick')"),
        ("torch.set_num_threads(2)", "torch.get_num_threads() == 2"),
        ("layer.double()", "layer.weight.dtype == torch.float64"),
    ],
)
def test_what_a_variant_sets_reaches_no_other(wave, cases_of, harm, is_harmed, place):
    cases = cases_of(f"""
        import opbench
        @opbench.benchmark
        def harm():
            layer = torch.nn.Linear(2, 2)
            def harmful():
                {harm}
            def sensitive(_=layer):
                return None if {is_harmed} else spin(2000)
            variants = [("sensitive", sensitive), ("plain", lambda: None)]
            variants.insert({place}, ("harmful", harmful))
            return dict(variants)
    """)
    [timed] = wave.measure_each([Job(cases[0], variants=tuple(cases))])
    found = dict(zip((case.variant for case in cases), timed.measurements, strict=True))
    assert min(map(min, found["sensitive"].samples_us)) > 1000


def test_a_backward_that_overwrites_its_input_hides_no_wrong_variant(wave, cases_of):
    cases = cases_of("""
        import opbench
        def cube(gradient):
            class Cube(torch.autograd.Function):
                @staticmethod
                def forward(context, x):
                    context.save_for_backward(x)
                    return x**3 / 3
                @staticmethod
                def backward(context, given):
                    return gradient(*context.saved_tensors) * given
            return Cube.apply
        @opbench.benchmark
        def cubes():
            x = torch.rand(2000, requires_grad=True)
            overwrites, wrong = cube(lambda x: x.data.square_()), cube(lambda x: x)
            return {"plain": lambda: x**3 / 3, "b": lambda: overwrites(x), "c": lambda: wrong(x)}
    """)
    rows = ranked(wave, [case for case in cases if case.direction == "backward"])
    assert rows[2].verdict == "wrong"


def test_a_failure_that_does_not_come_again_stands(wave, cases_of):
    cases = cases_of("""
        import opbench
        @opbench.benchmark
        def rare():
            def once():
                if os.path.exists(__file__ + ".armed"):
                    os.remove(__file__ + ".armed")
                    os.abort()
            return dict(reference=lambda: None, once=once)
    """)
    Path(f"{cases[0].file}.armed").touch()
    assert [row.verdict for row in ranked(wave, cases)] == ["reference", "failed"]


def test_a_backward_that_a_second_forward_would_spoil_is_timed(wave, cases_of):
    cases = cases_of("""
        import opbench
        class Buffered(torch.autograd.Function):
            buffer = torch.empty(8)
            @staticmethod
            def forward(context, x):
                context.save_for_backward(torch.mul(x, 2, out=Buffered.buffer))
                return x * x
            backward = staticmethod(lambda context, given: context.saved_tensors[0] * given)
        @opbench.benchmark
        def square():
            x = torch.rand(8, requires_grad=True)
            return {"plain": lambda: x * x, "buffered": lambda: Buffered.apply(x)}
    """)
    backward = tuple(case for case in cases if case.direction == "backward")
    [timed] = wave.measure_each([Job(backward[0], variants=backward)])
    assert [one.error for one in timed.measurements] == [None, None]


def test_inspecting_a_backward_on_tensors_without_storage_ends_no_process(wave, cases_of):
    cases = cases_of("""
        import opbench
        @opbench.benchmark(device="npu")
        def square(device):
            x = torch.rand(8, device=device).requires_grad_()
            return lambda: x * x
    """)
    [backward] = (case for case in cases if case.direction == "backward")
    [found] = wave.measure(backward)
    assert (found.status, found.outputs, found.bytes_moved) == ("ok", "float32[8]", None)


def test_a_late_fault_of_the_device_is_its_own_variants(wave, cases_of):
    cases = cases_of("""
        import opbench, late_npu
        class Faulty(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x * 2)
            backward = staticmethod(lambda _, g: (g * 2, late_npu._faults.append("illegal"))[0])
        @opbench.benchmark(device="npu")
        def double(device):
            x = torch.rand(8, device=device).requires_grad_()
            return {"a": lambda: x * 2, "b": lambda: Faulty.apply(x), "c": lambda: x * 2}
    """)
    backward = tuple(case for case in cases if case.direction == "backward")
    [timed] = wave.measure_each([Job(backward[0], variants=backward)])
    assert [one.status == "ok" for one in timed.measurements] == [True, False, True]


def test_a_cpu_case_ends_no_process_on_a_device_but_inputs_that_cannot_move_do(
    wave, cases_of, notes
):
    cases = cases_of("""
        import opbench
        KEPT = torch.rand(64, device="npu")
        @opbench.benchmark(device=["cpu", "npu"])
        def made(device):
            x = torch.rand(8, device=device)
            note(device)
            return lambda: x + 1
        @opbench.benchmark(device="npu")
        def kept(device):
            note("kept")
            return lambda: KEPT + 1
    """)
    for op, noted, processes in ("made", "npu", 2), ("kept", "kept", 4):
        for _ in range(2):
            wave.renew(interpreters=False)
            assert [*wave.measure_each([Job(case) for case in cases if case.op == op])]
        assert len({pid for pid, what in notes() if what == noted}) == processes
    with wave.lane.built(cases[-1], TIMING) as [side]:  # As for its profile.
        assert side.case.op == "kept" and not side.failure


SCRIPT = """
from torch.utils.benchmark import Timer
note("set-up")
x = torch.ones(3)
for n in range(1, 7):
    drawn, seen = float(torch.rand(())), float(x[0])
    note("before", n, drawn, seen)
    with torch.set_grad_enabled(n % 2 == 0):
        def call():
            assert torch.is_grad_enabled() == (n % 2 == 0)
            if n == 4:
                raise ValueError("the fourth")
            return x.add_(torch.rand(3))
        Timer("call()", globals={"call": call}, label=f"call{n}").timeit(1)
"""


def test_a_script_runs_once_in_each_process_as_if_no_call_had_been_timed(wave, cases_of, notes):
    cases = cases_of(SCRIPT)
    timed = wave.measure_each([Job(case) for case in reversed(cases)])
    statuses = {one.job.case.op: one.measurements[0].status for one in timed}
    assert statuses == {f"call{n}": "error" if n == 4 else "ok" for n in range(1, 7)}
    assert [what for _, what, *_ in notes()].count("set-up") == TIMING.processes
    steps = {tuple(told) for _, what, *told in notes() if what == "before"}
    assert len(steps) == 6 and {seen for *_, seen in steps} == {1}
    wave.measure(cases[-1], inspect=False)  # Alone, it finds the same.
    assert steps == {tuple(told) for _, what, *told in notes() if what == "before"}


def test_a_call_that_the_script_has_passed_gets_fresh_processes(wave, cases_of):
    cases = cases_of(SCRIPT)
    assert [wave.measure(cases[n], inspect=False)[0].status for n in (5, 1, 1, 2)] == ["ok"] * 4


def test_what_a_scripts_call_leaves_reaches_no_later_call(wave, cases_of, notes):
    cases = cases_of("""
        from torch.utils.benchmark import Timer
        note("set-up")
        class Cached(torch.nn.Module):
            table = None
            def forward(self, x):
                self.table = torch.rand(4) if self.table is None else self.table
                return x * self.table
        layer, cached, x = torch.nn.Linear(4, 4), Cached(), torch.rand(4)
        Timer("layer(x).sum().backward()", globals=globals(), label="backward").timeit(1)
        assert layer.weight.grad is None
        Timer("torch.empty(1 << 24)", label="large").timeit(1)
        for x in torch.rand(2, 4), torch.rand(3, 4):
            Timer("cached(x)", globals=globals(), label="cached").timeit(1)
    """)
    timed = wave.measure_each([Job(case) for case in cases])
    assert [one.measurements[0].error for one in timed] == [None] * 4
    assert len(notes()) == 2 * TIMING.processes  # Only the table has needed new ones.
