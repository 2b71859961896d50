import functools
import itertools
from types import SimpleNamespace

import pytest
import torch

from opbench_probe.runtime.failures import Uncapturable
from opbench_probe.runtime.workload import Workload
from opbench_probe.timing import device_timers, sampling, timer_choice, timers
from opbench_probe.timing.device_timers import EventTimer, SynchronizingTimer
from opbench_probe.timing.timer_choice import timer_for
from opbench_probe.timing.timers import Block, HostTimer
from opbench_probe.timing.waiting import Threads


class Machine:
    """An invented host and stream: a launch takes 5 µs and its kernel 2 µs; a restore 100 each."""

    def __init__(self):
        self.host_ns = self.stream_ns = self.graphs = 0
        self.queue, self.most_queued = [], 10**6

    def launch(self, host_ns=5000, kernel_ns=2000):
        if len(self.queue) >= self.most_queued:  # Then the launch waits for a kernel to end.
            self.host_ns = max(self.host_ns, self.queue.pop(0))
        self.host_ns += host_ns
        self.stream_ns = max(self.stream_ns, self.host_ns) + kernel_ns
        self.queue.append(self.stream_ns)

    def restore(self):
        self.launch(100_000, 100_000)

    def synchronize(self):
        self.host_ns = max(self.host_ns, self.stream_ns)

    def _sleep(self, cycles):
        self.launch(0, cycles / 2)  # At 2 GHz.

    def Event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda end: (end.at_ns - event.at_ns) / 1e6)
        event.record = lambda: setattr(event, "at_ns", max(self.stream_ns, self.host_ns))
        event.query = lambda: event.at_ns <= self.host_ns
        return event

    def CUDAGraph(self):
        """Nothing runs while it is recorded. A replay is one launch of all its kernels."""
        graph, start_ns = SimpleNamespace(), 10**12
        self.graphs += 1

        def capture_begin():
            graph.before_ns, self.stream_ns = self.stream_ns, start_ns

        def capture_end():
            graph.replay = functools.partial(self.launch, 5000, self.stream_ns - start_ns)
            self.stream_ns = graph.before_ns

        graph.capture_begin, graph.capture_end = capture_begin, capture_end
        return graph


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    for module in timers, device_timers:
        monkeypatch.setattr(module, "perf_counter_ns", lambda: machine.host_ns)
        monkeypatch.setattr(module, "own_wait_ns", lambda: 0)
    return machine


@pytest.mark.parametrize("restores", [False, True])
def test_events_tell_kernel_time_from_launch_cost(machine, restores):
    work = Workload(machine.launch, machine.restore if restores else None, "cuda", "")
    assert EventTimer(machine, "cuda")(work, 100)[:2] == pytest.approx((200_000, 500_000))


def test_a_graph_gives_the_kernels_time_and_eager_calls_the_launch_cost(machine):
    timer, work = (
        EventTimer(machine, "cuda", graphs=True),
        Workload(machine.launch, None, "cuda", ""),
    )
    for calls in 100, 10, 100:
        assert timer(work, calls)[:2] == pytest.approx((2000 * calls, 5000 * calls))


@pytest.mark.parametrize(
    ("launch_ns", "kernel_ns", "calls"),
    [(5000, 1000, 256), (5000, 10_000, 50), (100_000, 1000, 40), (5000, 9e6, 1)],
)
def test_a_block_is_sized_without_a_graph_and_recorded_once(machine, launch_ns, kernel_ns, calls):
    timer = EventTimer(machine, "cuda", graphs=True)
    work = Workload(lambda: machine.launch(launch_ns, kernel_ns), None, "cuda", "")
    assert (timer.block_size(work, 1e6).calls, machine.graphs) == (calls, 0)
    blocks = [timer(work, calls)[:2] for _ in range(3)]
    assert blocks == [pytest.approx((kernel_ns * calls, launch_ns * calls))] * 3
    assert machine.graphs == 1


def test_a_case_that_fails_only_in_a_graph_says_so(machine):
    def reads_back():
        if machine.stream_ns >= 10**12:
            raise RuntimeError("operation not permitted when stream is capturing")

    with pytest.raises(Uncapturable, match="not permitted"):
        EventTimer(machine, "cuda", graphs=True)(Workload(reads_back, None, "cuda", ""), 1)


def test_the_cache_is_flushed_before_each_call_and_untimed(machine):
    order = []
    flush, call = (
        lambda n=n, f=f: (order.append(n), f())
        for n, f in enumerate([machine.restore, machine.launch])
    )
    block = EventTimer(machine, "cuda", flush=flush)(Workload(call, None, "cuda", ""), 3)
    assert block[:2] == pytest.approx((6000, 15_000))
    assert "".join(map(str, order)).startswith("111" * 2 + "01" * 3)


def test_a_restored_call_is_timed_in_a_graph_like_any_other(machine):
    work = Workload(machine.launch, machine.restore, "cuda", "")
    block = EventTimer(machine, "cuda", graphs=True)(work, 10)
    assert (block.time_ns, block.whole_ns) == pytest.approx((20_000, 1_020_000))


def test_a_block_that_overfills_the_queue_is_timed_in_parts(machine):
    machine.most_queued, work = 64, Workload(machine.launch, None, "cuda", "")
    assert EventTimer(machine, "cuda")(work, 500).time_ns == pytest.approx(1_000_000)


@pytest.mark.parametrize(("restores", "expected_ns"), [(False, 501_000), (True, 510_000)])
def test_synchronising_waits_for_kernels_but_not_for_restores(machine, restores, expected_ns):
    restore = machine.restore if restores else None
    work = Workload(lambda: machine.launch(1000, 50_000), restore, "mps", "")
    assert SynchronizingTimer(machine)(work, 10).time_ns == expected_ns


def test_neither_restoring_nor_reading_the_clock_is_timed(machine, monkeypatch):
    def slow_clock():
        machine.host_ns += 70
        return machine.host_ns

    monkeypatch.setattr(timers, "perf_counter_ns", slow_clock)
    assert HostTimer()(Workload(machine.launch, machine.restore, "cpu", ""), 10).time_ns == 50_000


@pytest.mark.parametrize("interrupted", range(1, 32))
def test_an_interrupt_never_shortens_a_restored_block(machine, monkeypatch, interrupted):
    readings = itertools.count(1)

    def clock():
        machine.host_ns += 4_000_000 if next(readings) == interrupted else 70
        return machine.host_ns

    monkeypatch.setattr(timers, "perf_counter_ns", clock)
    assert HostTimer()(Workload(machine.launch, machine.restore, "cpu", ""), 10).time_ns >= 50_000


def test_a_back_end_whose_events_do_not_work_is_synchronised(monkeypatch):
    monkeypatch.setattr(torch.xpu, "set_device", lambda index: None)
    monkeypatch.setattr(torch.xpu, "Event", lambda **_: SimpleNamespace())
    timer_choice._has_events.cache_clear()
    assert [timer_for(device).name for device in ("cpu", "xpu:1")] == ["host", "synchronize"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_time_is_the_kernels_and_not_the_launch():
    small, large = (torch.rand(n, n, device="cuda") for n in (8, 4096))
    timer = timer_for("cuda")
    blocks = []
    for x in (small, large):
        x @ x
        blocks.append(timer(Workload(lambda x=x: x @ x, None, "cuda", ""), 5))
    assert blocks[1].time_ns > blocks[0].time_ns > 0


def calls_that_take(*first_ns, then_ns):
    times = itertools.chain(first_ns, itertools.repeat(then_ns))
    return lambda calls: Block(sum(itertools.islice(times, calls)))


def test_warm_up_outlasts_slow_first_calls_and_sizes_the_block():
    warm = sampling.warm_up(calls_that_take(5e6, 2e6, 1e6, then_ns=10_000), 1e6, lambda: 0)
    assert warm.call_ns == 10_000
    assert sampling.calls_per_block(warm.call_ns, 1e6) == 100


def test_warm_up_is_not_fooled_by_a_plateau_of_page_faults():
    run, made = calls_that_take(*[3e6] * 8, then_ns=50_000), []

    def counted(calls):
        made.append(calls)
        return run(calls)

    assert sampling.warm_up(counted, 1e6, lambda: 256 * min(sum(made), 8)).call_ns == 50_000


def test_a_block_is_not_sized_by_one_from_which_too_much_was_taken_off():
    steady, blocks = calls_that_take(then_ns=10_000), itertools.count()

    def run(calls):
        return Block(1, None, calls * 10_000) if next(blocks) == 2 else steady(calls)

    assert sampling.warm_up(run, 1e6, lambda: 0).call_ns == 10_000


def test_warm_up_ends_for_a_case_that_always_faults():
    faults = itertools.count(step=1000)
    assert sampling.warm_up(calls_that_take(then_ns=1e6), 1e6, faults.__next__).call_ns == 1e6


def test_a_slow_call_is_not_repeated_for_nothing():
    assert sampling.warm_up(calls_that_take(then_ns=2e9), 1e6, lambda: 0).warmup_calls == 1
    assert sampling.lead_calls(2e9, threads=2) == 0


def test_the_lead_in_is_ten_calls_unless_they_are_slow_or_tiny():
    assert sampling.lead_calls(2000, threads=1) == 100
    assert sampling.lead_calls(30_000, threads=1) == 10
    assert sampling.lead_calls(1e6, threads=1) == 1
    assert sampling.lead_calls(1e6, threads=2) == 10


@pytest.mark.parametrize(
    ("waits", "kept"), [([0], 1), ([1e6, 0], 2), ([1e6] * 3, 3), ([1e6, 1e5, 4e6], 2)]
)
def test_a_block_that_waited_for_its_core_is_timed_again(waits, kept):
    blocks = (Block(number * 1e5, None, wait) for number, wait in enumerate(waits, 1))
    assert sampling.undisturbed(lambda _: next(blocks), 5) == Block(kept * 1e5)


def test_launches_that_waited_for_their_core_are_timed_again(machine, monkeypatch):
    """A neighbour takes the core once, and leaves the caches cold for that launch."""
    launches, waited_ns = itertools.count(1), [0]

    def launch():
        if next(launches) == 10:
            waited_ns[0] += 4e6
            machine.host_ns += 4e6 + 1e5
        machine.launch()

    monkeypatch.setattr(timers, "own_wait_ns", lambda: waited_ns[0])
    block = EventTimer(machine, "cuda")(Workload(launch, None, "cuda", ""), 100)
    assert block.launch_ns == pytest.approx(500_000)


@pytest.mark.parametrize("restores", [False, True])
def test_the_wait_for_a_core_is_taken_off_a_long_call(machine, monkeypatch, restores):
    """A neighbour has the core for as long as the probe does, also while it restores."""
    monkeypatch.setattr(timers, "own_wait_ns", lambda: machine.host_ns // 2)
    work = Workload(lambda: machine.launch(8e6), machine.restore if restores else None, "cpu", "")
    assert sampling.undisturbed(functools.partial(HostTimer(), work), 1).time_ns == 4e6


@pytest.mark.parametrize("reading", [1, 2], ids=["before", "after"])
@pytest.mark.parametrize("within_ns", [0, 4e6])
def test_a_wait_just_outside_the_call_is_not_taken_off(machine, monkeypatch, reading, within_ns):
    """A neighbour takes the core while the wait is being read, and perhaps during the call too."""
    readings, waited_ns = itertools.count(1), [0]

    def wait(time_ns):
        waited_ns[0] += time_ns
        machine.host_ns += time_ns

    def read():
        known_ns, number = waited_ns[0], next(readings)
        wait(1e6 if number == reading else 0)
        return known_ns if number == 1 else waited_ns[0]

    monkeypatch.setattr(timers, "own_wait_ns", read)
    work = Workload(lambda: (machine.launch(2e6), wait(within_ns)), None, "cpu", "")
    assert HostTimer()(work, 1).time_ns == 2e6


def test_a_synchronising_call_that_waited_for_its_core_is_timed_again(machine, monkeypatch):
    calls, waited_ns = itertools.count(1), [0]

    def call():
        if next(calls) == 1:
            waited_ns[0] += 4e6
            machine.host_ns += 4e6
        machine.launch()

    monkeypatch.setattr(device_timers, "own_wait_ns", lambda: waited_ns[0])
    run = functools.partial(SynchronizingTimer(machine), Workload(call, None, "cuda", ""))
    assert sampling.undisturbed(run, 1).time_ns == 7000


@pytest.mark.parametrize(
    ("waits_ns", "others_ns", "is_disturbed"),
    [([1e6, 0], 1e6, False), ([1e6] * 3, 1e6, True), ([1e6] * 3, 0, False)],
)
def test_threads_that_keep_waiting_say_so(waits_ns, others_ns, is_disturbed):
    clocks = (one for wait in waits_ns for one in (Threads(0, 0), Threads(wait, others_ns)))
    block = sampling.undisturbed_threads(lambda _: Block(1e6), 5, clocks.__next__)
    assert (block.time_ns, bool(block.waited_ns)) == (1e6, is_disturbed)


def test_a_synchronising_call_that_keeps_waiting_beside_idle_threads_says_so():
    clocks = itertools.cycle([Threads(0, 0), Threads(1e6, 0)])
    block = Block(2e6, 1e3, 1e6, includes_wait=True)
    assert sampling.undisturbed_threads(lambda _: block, 5, clocks.__next__).waited_ns == 1e6
