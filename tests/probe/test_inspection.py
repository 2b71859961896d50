import random
import types

import pytest
import torch
import torch.nn.functional as F

import operator_benchmark as op_bench
from opbench_probe.inspection.facts import inspect
from opbench_probe.inspection.limits import Method
from opbench_probe.workloads.cases import build
from opbench_tasks.measure.inspecting import output_columns

N = 64
MATRIX = 4 * N * N


@pytest.fixture
def look(declare):
    def facts(function, backward=False, mode="eager", **attributes):
        class Case(op_bench.TorchBenchmarkBase):
            _traced = True

            def init(self):
                self.inputs = {name: torch.rand(N, N).requires_grad_(backward) for name in "ab"}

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
    facts = look(function)
    assert (facts.bytes_moved, facts.flops) == (moved, flops)
    assert (bool(facts.limit_gb_per_s), bool(facts.limit_gflop_per_s)) == (bool(moved), bool(flops))


def test_backward_and_compiled_cases_are_counted_too(look):
    facts = look(torch.mm, backward=True)
    assert (facts.bytes_moved, facts.flops) == (5 * MATRIX, 4 * N**3)
    assert look(torch.mm, mode="jit").flops == 2 * N**3


@pytest.mark.parametrize("function", [torch.relu_, F.gelu, F.silu, F.glu])
def test_a_name_like_a_costly_one_has_its_limit(look, function):
    assert look(lambda a, b: function(a + b), backward=True).limit_gb_per_s


def test_costly_work_without_a_formula_gets_no_limit(look):
    facts = look(lambda a, b: torch.linalg.svdvals(a))
    assert facts.bytes_moved and not (facts.limit_gb_per_s or facts.limit_gflop_per_s)


def test_a_benchmark_may_declare_its_bytes(look):
    assert look(torch.add, get_memory_traffic_bytes=lambda self: 7).bytes_moved == 7


def test_peak_memory_sees_what_is_freed_within_an_operator(look):
    assert look(torch.add).peak_bytes == MATRIX
    assert look(lambda a, b: a.add_(b)).peak_bytes == 0
    assert look(lambda a, b: a.t().softmax(1)).peak_bytes >= 2 * MATRIX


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
    facts = look(function, backward)
    assert output_columns(facts)["output_checksum"] is None


def test_the_record_has_every_value_of_a_large_result(look):
    def large(a, b):
        result = torch.ones(20_000_000, dtype=torch.bfloat16)
        result[-3:] = torch.nan
        return types.SimpleNamespace(result=result)

    columns = output_columns(look(large))
    assert (columns["outputs"], columns["output_nans"]) == ("bfloat16[20000000]", 3)
    assert columns["output_checksum"] == pytest.approx(20_000_000, rel=0.01)
