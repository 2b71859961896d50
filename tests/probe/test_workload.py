import collections
import random

import numpy
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import operator_benchmark as op_bench
from opbench_probe.runtime.failures import Unsupported
from opbench_probe.timing.timers import HostTimer
from opbench_probe.workloads import backward
from opbench_probe.workloads.cases import build


def benchmark(make_inputs, function):
    class Benchmark(op_bench.TorchBenchmarkBase):
        def init(self):
            self.inputs = dict(enumerate(make_inputs(self)))

        def forward(self, *inputs):
            return function(*inputs)

    return Benchmark


def results(work, calls=4):
    found = []
    for _ in range(calls):
        if work.restore:
            work.restore()
        found.append(work.call().clone())
    return found


def test_every_timed_call_of_an_in_place_operator_sees_the_same_values(declare):
    seen = []

    def log_(x):
        seen.append(x.tolist())
        return x.log_()

    HostTimer()(build(declare(benchmark(lambda _: [torch.rand(8)], log_))), 5)
    assert len(seen) == 6
    assert all(values == seen[0] for values in seen)


@pytest.mark.parametrize(
    ("make", "function"),
    [
        (lambda: [[torch.rand(3)]], lambda xs: xs[0].exp_()),
        (lambda: [torch.rand(2, 3)], lambda x: x.t_()),
        (lambda: [torch.rand(2, 3)], lambda x: x.unsqueeze_(0)),
        (lambda: [torch.rand(6)[::2]], lambda x: x.data.add_(1)),  # No new version.
        (lambda: [x := torch.rand(1), x.expand(4)], lambda x, view: x.add_(1) + view),
        (lambda: [torch.eye(2).to_sparse()], lambda x: x.mul_(2).to_dense()),
        (lambda: [torch.nn.BatchNorm1d(2), torch.rand(4, 2)], lambda m, x: m(x) + m.running_mean),
    ],
)
def test_mutations_of_every_kind_are_undone(declare, make, function):
    first, *later = results(build(declare(benchmark(lambda _: make(), function))))
    assert all(torch.equal(first, result) for result in later)


def test_the_graph_does_not_grow_from_call_to_call(declare):
    make = benchmark(
        lambda _: [torch.rand(2), torch.rand(2, requires_grad=True)], torch.Tensor.mul_
    )
    work = build(declare(make))
    work.restore()
    assert work.call().grad_fn.next_functions[0][0] is None


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_lazy_and_scripted_modules(declare):
    def make(_):
        return [torch.nn.LazyLinear(2), torch.jit.script(torch.nn.BatchNorm1d(2)), torch.rand(4, 3)]

    work = build(declare(benchmark(make, lambda lazy, norm, x: norm(lazy(x)) + norm.running_mean)))
    first, *later = results(work)
    assert all(torch.equal(first, result) for result in later)


def test_attributes_are_restored_whether_written_or_rebound(declare):
    class Attributes(op_bench.TorchBenchmarkBase):
        def init(self):
            self.a, self.b = torch.ones(1), torch.ones(1)

        def forward(self):
            self.b = self.b * 3
            return self.a.mul_(2) + self.b

    assert [r.item() for r in results(build(declare(Attributes)))] == [5] * 4


@pytest.mark.parametrize(
    ("make", "function"),
    [
        (lambda: [torch.tensor([1, float("nan")])], torch.exp),
        (lambda: [torch.rand(9), torch.empty(0)], lambda x, out: torch.exp(x, out=out)),
        (lambda: [torch.rand(2, 3), torch.rand(3, 2)], lambda x, out: out.resize_(2, 3).copy_(x)),
        (lambda: [torch.rand(3), "text", None], lambda *_: None),
    ],
)
def test_nothing_is_restored_that_need_not_be(declare, make, function):
    assert build(declare(benchmark(lambda _: make(), function))).restore is None


KEYS = torch.ones(2)


def grow_global():
    global KEYS
    KEYS = torch.cat([KEYS, KEYS[:1]])
    return KEYS.sum()


def growing_closure():
    keys = torch.ones(2)

    def grow():
        nonlocal keys
        keys = torch.cat([keys, keys[:1]])
        return keys.sum()

    return grow


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("buffer", torch.ones(2))
        self.box, self.pages, self.keys, self.length = {"keys": torch.ones(2)}, [], torch.ones(2), 2

    def in_buffer(self):
        self.buffer = torch.cat([self.buffer, torch.ones(1)])
        return self.buffer.sum()

    def in_dict(self):
        self.box["keys"] = torch.cat([self.box["keys"], torch.ones(1)])
        return self.box["keys"].sum()

    def in_list(self):
        self.pages.append(torch.ones(1))
        return torch.cat(self.pages).sum()

    def with_its_length(self):
        self.keys, self.length = torch.cat([self.keys, torch.ones(1)]), self.length + 1
        return self.keys.view(self.length).sum()


def optimizer_step():
    weight = torch.ones(2, requires_grad=True)
    weight.grad = torch.ones(2)
    optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
    return lambda: (optimizer.step(), weight.detach())[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: grow_global,
        growing_closure,
        optimizer_step,
        lambda: Cache().in_buffer,
        lambda: Cache().in_dict,
        lambda: Cache().in_list,
        lambda: Cache().with_its_length,
    ],
)
def test_state_is_put_back_wherever_it_lies(declare, make):
    first, *later = results(build(declare(benchmark(lambda _: [make()], lambda call: call()))))
    assert all(torch.equal(first, result) for result in later)


@pytest.mark.parametrize("step", ["projects", "swaps"])
def test_attributes_that_feed_on_themselves_start_anew(declare, step):
    class Feeds(op_bench.TorchBenchmarkBase):
        def init(self):
            self.x, self.w = torch.rand(2, 3), torch.rand(3, 4)

        def forward(self):
            self.x, self.w = (self.x @ self.w, self.w) if step == "projects" else (self.w, self.x)
            return self.x

    first, *later = results(build(declare(Feeds)))
    assert all(torch.equal(first, result) for result in later)


def test_a_list_that_is_flushed_now_and_then_is_left_to_be(declare):
    def keep(pending):
        pending.append(torch.ones(1))
        if len(pending) == 48:
            pending.clear()
        return torch.tensor(not pending)

    assert sum(results(build(declare(benchmark(lambda _: [[]], keep))), 96)) == 2


def test_what_the_first_call_sets_up_stays_and_a_counter_runs_on(declare):
    class Lazy(op_bench.TorchBenchmarkBase):
        def init(self):
            self.plan, self.plans, self.calls = None, 0, 0

        def forward(self):
            if self.plan is None:
                self.plan, self.plans = torch.ones(1), self.plans + 1
            self.calls, self.last = self.calls + 1, self.plan * 2
            return torch.tensor([self.plans, self.calls])

    work = build(declare(Lazy))
    assert [result.tolist() for result in results(work, 2)] == [[1, 3], [1, 4]]
    work.rewind()  # So outputs are compared from one state, however many calls each side has made.
    assert work.call().tolist() == [1, 2]


def test_a_clocked_backward_leaves_out_all_but_its_nodes(declare, monkeypatch):
    now, grad = [0], torch.autograd.grad

    class Slow(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 2)

        @staticmethod
        def backward(_, gradient):
            now[0] += 7
            return gradient * 2

    def slow_grad(*arguments, **options):
        now[0] += 1000
        return grad(*arguments, **options)

    monkeypatch.setattr(backward, "perf_counter_ns", lambda: now[0])
    monkeypatch.setattr(torch.autograd, "grad", slow_grad)
    make = benchmark(two_inputs, lambda a, b: (Slow.apply(Slow.apply(a)), Slow.apply(b)))
    work = build(declare(make, backward=True), clocked=True)
    assert [work.clocked(), work.clocked()] == [21, 21]


def test_inputs_are_seeded_from_the_case(declare):
    def draw(_):
        return [torch.tensor([torch.rand(1), numpy.random.rand(), random.random()])]

    one, other = (declare(benchmark(draw, torch.clone)) for _ in range(2))
    assert torch.equal(build(one).call(), build(one).call())
    assert (build(one).call() != build(other).call()).all()


def two_inputs(self):
    return [torch.full((n,), float(n), requires_grad=self.auto_set()) for n in (2, 3)]


@pytest.mark.parametrize(
    ("grad_input", "expected"), [(0, [[9, 9], [4, 4, 4]]), (1, [[9, 9]]), (2, [[4, 4, 4]])]
)
def test_bwd_n_computes_the_gradient_of_input_n_only(declare, grad_input, expected):
    work = build(declare(benchmark(two_inputs, torch.outer), backward=True), grad_input)
    for _ in range(2):
        assert [gradient.tolist() for gradient in work.call()] == expected


def test_backward_runs_nothing_but_the_operators_derivative(declare):
    leaf, ran = torch.rand(4, requires_grad=True), []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            ran.append(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    work = build(declare(benchmark(lambda _: [leaf.sin()], torch.neg), backward=True))
    with Record():
        work.call()
    assert ran == ["neg"]  # No mean, no accumulation, and not the sine from init.
    assert leaf.grad is None


def test_backward_of_an_in_place_operator_reaches_its_derivative(declare):
    make = benchmark(lambda _: [torch.ones(1, requires_grad=True).clone()], lambda x: x.mul_(7))
    assert build(declare(make, backward=True)).call()[0].item() == 7


def test_backward_covers_parameters_tuples_sparse_gradients_and_unused_inputs(declare):
    def make(_):
        unused = torch.rand(1, requires_grad=True)
        return [torch.nn.Embedding(5, 2, sparse=True), torch.tensor([1]), unused]

    config = declare(benchmark(make, lambda m, i, _: (m(i), i, None)), backward=True)
    [gradient] = build(config).call()
    assert gradient.is_sparse and gradient.shape == (5, 2)


def test_bwd1_leaves_out_what_always_needs_a_gradient(declare):
    def make(self):
        x = torch.nn.Parameter(torch.rand(1, 3), requires_grad=self.auto_set())
        return [torch.nn.Linear(3, 2), x, torch.rand(2, requires_grad=True)]

    config = declare(benchmark(make, lambda module, x, y: module(x) * y), backward=True)
    assert len(build(config, 0).call()) == 4
    assert [gradient.shape for gradient in build(config, 1).call()] == [(1, 3)]


def test_bwd1_of_a_parameter_that_overrules_auto_set(declare):
    def make(self):
        return [torch.nn.Parameter(torch.zeros(1, requires_grad=self.auto_set()))]

    assert build(declare(benchmark(make, torch.exp), backward=True), 1).call() == (1,)


def test_backward_without_a_gradient_says_what_to_do(declare):
    with pytest.raises(RuntimeError, match=r"requires_grad=self\.auto_set"):
        build(declare(benchmark(lambda _: [torch.rand(1)], torch.exp), backward=True))


def test_bwd_n_of_an_unused_input_is_skipped(declare):
    config = declare(benchmark(two_inputs, lambda a, _: a.exp()), backward=True)
    assert len(build(config, 0).call()) == 1
    with pytest.raises(Unsupported, match="no gradient for that input"):
        build(config, 2)


def test_a_derivative_that_torch_lacks_is_skipped(declare):
    def make(_):
        return [torch.rand(2, requires_grad=True) + 2]

    config = declare(benchmark(make, lambda x: torch.special.zeta(x, 2)), backward=True)
    with pytest.raises(Unsupported, match=r"the derivative for .*zeta.* is not implemented"):
        build(config)


def test_forward_keeps_autograd_on(declare):
    make = benchmark(lambda _: [torch.rand(1, requires_grad=True)], torch.exp)
    assert build(declare(make)).call().grad_fn is not None


def test_a_huge_weight_is_not_copied(declare):
    class Huge(op_bench.TorchBenchmarkBase):
        def init(self):
            self.weight = torch.nn.Parameter(torch.ones(1).expand(10**15))

        def forward(self):
            return self.weight[0]

    assert build(declare(Huge)).call() == 1


@pytest.mark.parametrize("base", [dict, collections.OrderedDict, list, tuple, collections.deque])
def test_the_search_for_state_runs_no_method_of_a_container(declare, base):
    def load_everything(*_):
        raise AssertionError("a lazy container has been loaded")

    methods = "__iter__", "__len__", "__getitem__", "keys", "values", "items"
    lazy = type("Lazy", (base,), dict.fromkeys(methods, load_everything))()

    class Case(op_bench.TorchBenchmarkBase):
        def init(self):
            self.registry, self.inputs = lazy, {"x": torch.zeros(2)}

        def forward(self, x):
            return x.add_(1)

    work = build(declare(Case))
    assert work.inputs == "float32[2]" and work.restore
