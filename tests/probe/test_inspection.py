import random

import pytest
import torch
import torch.nn.functional as F

import operator_benchmark as op_bench
from opbench_probe.cases import build
from opbench_probe.inspection.facts import inspect
from opbench_probe.inspection.limits import Method
from opbench_tasks.measure.outputs import check_outputs, output_columns

N = 64
MATRIX = 4 * N * N


@pytest.fixture
def look(declare):
    def facts(function, backward=False, mode="eager", make=torch.rand, **attributes):
        class Case(op_bench.TorchBenchmarkBase):
            _traced = True

            def init(self):
                self.inputs = {name: make(N, N).requires_grad_(backward) for name in "ab"}

            def forward(self, a, b):
                return function(a, b)

        for name, value in attributes.items():
            setattr(Case, name, value)
        config = declare(Case, backward)
        object.__setattr__(config, "config_id", "the same inputs")
        work = build(config, 0, mode)
        return inspect(work, lambda: work if mode == "eager" else build(config), Method())

    return facts


def image(a):
    return a.view(1, 4, 32, 32)


@pytest.mark.parametrize(
    ("function", "moved", "flops"),
    [
        (torch.add, 3 * MATRIX, N * N),
        (lambda a, b: a + a, 2 * MATRIX, N * N),
        (lambda a, b: a.add_(b), 3 * MATRIX, N * N),
        (lambda a, b: a + b[0].expand(N, N), 2 * MATRIX + 4 * N, N * N),
        (lambda a, b: (a * b).exp(), 3 * MATRIX, None),
        (lambda a, b: a.sum(), MATRIX + 4, N * N),
        (lambda a, b: a.t(), 0, None),
        (lambda a, b: a.zero_(), MATRIX, None),
        (lambda a, b: torch.ones_like(a), MATRIX, None),
        (lambda a, b: a[torch.arange(2)], 4 * 4 * N, None),
        (lambda a, b: a.index_fill_(0, torch.arange(2), 1), None, None),
        (lambda a, b: a.to_sparse(), None, None),
        (torch.mm, 3 * MATRIX, 2 * N**3),
        (lambda a, b: F.linear(a, b).relu(), 3 * MATRIX, 2 * N**3),
        (lambda a, b: F.conv2d(image(a), b[0, :32].view(8, 4, 1, 1)), 3 * MATRIX + 128, 1 << 16),
        (lambda a, b: F.scaled_dot_product_attention(*[image(a)] * 3), 2 * MATRIX, 1 << 19),
        (lambda a, b: torch.fft.rfft(a), MATRIX + 8 * N * 33, 15 * N * N),
    ],
)
def test_bytes_and_flops(look, function, moved, flops):
    facts, _ = look(function)
    assert (facts.bytes_moved, facts.flops) == (moved, flops)
    assert (bool(facts.limit_gb_per_s), bool(facts.limit_gflop_per_s)) == (bool(moved), bool(flops))


def test_backward_and_compiled_cases_are_counted_too(look):
    facts, _ = look(torch.mm, backward=True)
    assert (facts.bytes_moved, facts.flops) == (5 * MATRIX, 4 * N**3)
    assert look(torch.mm, mode="jit")[0].flops == 2 * N**3


@pytest.mark.parametrize("function", [torch.relu_, F.gelu, F.silu, F.glu])
def test_a_name_like_a_costly_one_has_its_limit(look, function):
    assert look(lambda a, b: function(a + b), backward=True)[0].limit_gb_per_s


def test_costly_work_without_a_formula_gets_no_limit(look):
    facts, _ = look(lambda a, b: torch.linalg.svdvals(a))
    assert facts.bytes_moved and not (facts.limit_gb_per_s or facts.limit_gflop_per_s)


def test_a_benchmark_may_declare_its_bytes(look):
    assert look(torch.add, get_memory_traffic_bytes=lambda self: 7)[0].bytes_moved == 7


def test_peak_memory_sees_what_is_freed_within_an_operator(look):
    assert look(torch.add)[0].peak_bytes == MATRIX
    assert look(lambda a, b: a.add_(b))[0].peak_bytes == 0
    assert look(lambda a, b: a.t().softmax(1))[0].peak_bytes >= 2 * MATRIX


def check(candidate, baseline):
    return check_outputs(candidate[0], baseline[0], candidate[1].values, baseline[1].values)


def one_off(a, b):
    result = a + b
    result[-1, -1] += 0.01
    return result


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (one_off, "output differs in 1 of 4,096 values, such as "),
        (lambda a, b: -(a + b), "output differs in 4,096 of"),
        (lambda a, b: (a + b).t(), "output differs in"),
        (lambda a, b: (a + b).half().float(), "output differs in"),
        (lambda a, b: (a + b).double(), "output is float64[64,64] in place of float32[64,64]"),
        (lambda a, b: (a + b).view(-1), "output is float32[4096] in place of"),
        (lambda a, b: (a + b).fill_diagonal_(torch.nan), "output turns NaN in 64 of its values"),
        (lambda a, b: (a + b).fill_diagonal_(torch.inf), "such as inf in place of"),
        (lambda a, b: (a + b, a), "returns 2 tensors in place of 1"),
    ],
)
def test_another_output_is_named(look, candidate, words):
    verdict, change = check(look(candidate), look(torch.add))
    assert verdict == "differs" and words in change


@pytest.mark.parametrize(
    ("candidate", "baseline"),
    [
        (lambda a, b: ((a - 0.5).double() @ b.double()).float(), lambda a, b: (a - 0.5) @ b),
        (lambda a, b: (a @ b).bfloat16(), lambda a, b: a.bfloat16() @ b.bfloat16()),
        (lambda a, b: a.t().contiguous().t(), lambda a, b: a),
        (lambda a, b: (a - 0.5).log().nan_to_num(), lambda a, b: (a - 0.5).log()),
        (lambda a, b: (a + b).to_sparse(), lambda a, b: (b + a).to_sparse()),
        (lambda a, b: torch.equal(a, b), lambda a, b: False),
    ],
)
def test_rounding_and_layout_are_no_difference(look, candidate, baseline):
    assert check(look(candidate), look(baseline)) == ("same", None)


def test_a_wrong_gradient_shows_where_ones_would_cancel(look):
    wrong, right = (look(lambda a, b, k=k: (k * a).softmax(1), backward=True) for k in (1.1, 1))
    assert check(wrong, right)[0] == "differs"


def test_a_forward_that_returns_nothing_is_judged_by_its_inputs(look):
    def adds(times):
        return look(lambda a, b: [a.add_(b, alpha=times), None][1])

    assert check(adds(2), adds(1))[0] == "differs"


def unwritten_by_its_kernel(a, b):
    return torch.ops.aten._ctc_loss(
        a.view(N, 4, 16).log(), torch.ones(4, 8).long(), [9] * 4, [2] * 4
    )


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: F.dropout(a),
        lambda a, b: a[torch.rand(N) > 0.5].sum(0),
        lambda a, b: a * random.randint(1, 2),
    ],
)
def test_random_operators_are_known(look, function, backward):
    facts, _ = look(function, backward)
    assert output_columns(facts)["output_checksum"] is None


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: torch.empty(2),
        lambda a, b: torch.empty_like(a),
        lambda a, b: a.new_empty(N, N).fill_diagonal_(1).half(),
        lambda a, b: a.clone().resize_(2 * N, N),
        lambda a, b: (torch.rand(N, N) > 0.5).nonzero(),
        unwritten_by_its_kernel,
    ],
)
def test_uninitialised_and_random_outputs_are_not_compared(look, function):
    assert check(look(function), look(function)) == ("same form", None)


def test_a_random_output_still_must_keep_its_form_and_not_turn_nan(look):
    drawn = look(lambda a, b: torch.rand_like(a))
    assert check(look(lambda a, b: torch.randn_like(a).log()), drawn)[1] == "output turns NaN"
    assert "float16" in check(look(lambda a, b: torch.rand_like(a).half()), drawn)[1]


def test_other_inputs_and_answers_that_are_not_unique_prove_nothing(look):
    assert check(look(torch.add, make=torch.randn), look(torch.add)) == ("other inputs", None)
    either = look(torch.sub, opbench_check_values=False)
    assert check(either, look(torch.add)) == ("same form", None)
