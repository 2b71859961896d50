"""The check of outputs. Most pairs go through it twice: as two variants, and as two builds."""

import collections
import dataclasses
import functools
import random
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opbench_probe.checking import poison
from opbench_probe.checking.check import check
from opbench_probe.checking.other_build import OtherBuild, piece_to_send, to_send
from opbench_probe.checking.subject import Subject
from opbench_probe.checking.variants import check_variant, options_of
from opbench_probe.functions.declaring import declare
from opbench_probe.inspection.facts import inspect
from opbench_probe.messages.checking import FetchValues, Observe
from opbench_probe.messages.wire import decode, encode
from opbench_probe.registering.registry import CONFIGS
from opbench_probe.workloads.cases import build

N = 64


def config_of(benchmark, backward, variant, **options):
    # With no globals, since the search for state would go through all of pytest.
    declare(types.FunctionType(benchmark.__code__, {}, closure=benchmark.__closure__), options)
    both = CONFIGS.pop(), CONFIGS.pop()
    return dataclasses.replace(both[not backward], config_id="the same inputs", variant=variant)


def as_variants(own, reference, make, backward, mode="eager", **options):
    def benchmark():
        a, b = make(), make()
        return {"reference": lambda: reference(a, b), "own": lambda: own(a, b)}

    config = config_of(benchmark, backward, "own", **options)
    return check_variant(build(config, mode=mode), config)


def as_builds(own, reference, make, backward, make_own=None, **options):
    def side(function, make):
        def benchmark():
            a, b = make(), make()
            return lambda: function(a, b)

        config = config_of(benchmark, backward, "", **options)
        work = build(config)
        return work, Subject.of(work, config)

    (work, candidate), (_, baseline), last = side(own, make_own or make), side(reference, make), []

    def ask(question):
        question = decode(encode(question))
        if isinstance(question, Observe):
            last[:] = [baseline.observe(question.run)]
            return decode(encode(to_send(last[0])))
        if isinstance(question, FetchValues):
            return piece_to_send(last[0], question)
        return baseline.gain_from_repeats(question.input)

    how = options_of(work, None)._replace(is_of_builds=True, makes_own_inputs=True)
    return check(candidate, OtherBuild(ask), how)


@pytest.fixture(params=[as_variants, as_builds])
def checked(request):
    def run(own, reference, dtype=torch.float32, backward=False, shape=(N, N), **options):
        def make():
            return torch.randn(shape).to(dtype).requires_grad_(backward)

        return request.param(own, reference, make, backward, **options)

    return run


@dataclasses.dataclass
class Record:
    low: torch.Tensor
    high: torch.Tensor


class Opaque:
    def __init__(self, value):
        self._value = value


Named = collections.namedtuple("Named", "low high")


def one_off(a, b):
    result = a + b
    result[-1, -1] += 0.01
    return result


def padded(make, function, dtype=torch.float32):
    def call(a, b):
        result = make(N + 16, N, dtype=dtype)
        result[:N] = function(a) * 100
        return result

    return call


def masked(value):
    return lambda a, b: (a * value).masked_fill(b > 0, -1e9)


def variance(t):
    return (t * t).mean(-1) - t.mean(-1) ** 2


def remembering():
    last = {}

    def call(a, b):
        if not (last and torch.equal(last["a"], a) and torch.equal(last["b"], b)):
            last.update(a=a.clone(), b=b.clone(), result=slow(a, b))
        return last["result"]

    return call


def noise(generator=torch.Generator()):  # noqa: B008
    return 0.01 * torch.randn(N, N, generator=generator)


def slow(a, b):
    return sum((a @ b).sin() for _ in range(20))


def unwritten_by_its_kernel(a, b):
    arguments = a.view(N, 4, 16).log_softmax(2), torch.ones(4, 8).long(), [9] * 4, [2] * 4
    return torch.ops.aten._ctc_loss(*arguments)


WRONG = [
    (one_off, torch.add, "output differs in 1 of 4,096 values, such as "),
    (lambda a, b: -(a + b), torch.add, "output differs in 4,096 of"),
    (lambda a, b: (a + b).t(), torch.add, "output differs in"),
    (lambda a, b: (a + b).half().float(), torch.add, "output differs in"),
    (lambda a, b: (a + b).double(), torch.add, "is float64[64,64] instead of float32[64,64]"),
    (lambda a, b: (a + b).view(-1), torch.add, "output is float32[4096] instead of"),
    (lambda a, b: (a + b).fill_diagonal_(torch.nan), torch.add, "turns NaN in 64 of its values"),
    (lambda a, b: (a + b).fill_diagonal_(torch.inf), torch.add, "such as inf instead of"),
    (lambda a, b: (a + b, a), torch.add, "has 2 tensors instead of 1"),
    (lambda a, b: None, torch.add, "has 0 tensors instead of 1"),
    (masked(1.01), masked(1), "output differs in"),
    (lambda a, b: (8 * a).exp().clamp(min=1), lambda a, b: (8 * a).exp(), "output differs in"),
    # Unwritten memory.
    (lambda a, b: torch.empty_like(a), torch.add, "left unwritten in 4,096 of 4,096"),
    (padded(torch.empty, torch.tanh), padded(torch.zeros, torch.tanh), "unwritten in 1,024 of"),
    (padded(torch.empty, torch.sin), padded(torch.empty, torch.tanh), "output differs in"),
    (padded(torch.zeros, torch.sin), padded(torch.empty, torch.tanh), "output differs in"),
    (lambda a, b: torch.empty_like(a, dtype=torch.bool), torch.ne, "unwritten in 4,096 of 4,096"),
    # Containers.
    (lambda a, b: {"x": b, "y": a}, lambda a, b: {"y": b, "x": a}, "output.y differs"),
    (lambda a, b: {"z": a}, lambda a, b: {"y": a}, "output.y is missing"),
    (lambda a, b: Record(a, a), lambda a, b: Record(a, b), "output.high differs"),
    (lambda a, b: [types.SimpleNamespace(y=b)], lambda a, b: [types.SimpleNamespace(y=a)], "[0].y"),
    (lambda a, b: Opaque(b), lambda a, b: Opaque(a), "output._value differs"),
    (lambda a, b: b.numpy(), lambda a, b: a.numpy(), "output differs"),
    (
        lambda a, b: torch.eye(9).flip(0).to_sparse(),
        lambda a, b: torch.eye(9).to_sparse(),
        "indices",
    ),
    # Integers.
    (lambda a, b: (a * 30).to(torch.int8), lambda a, b: (a * 30).round().to(torch.int8), "differs"),
    (lambda a, b: torch.arange(9999).clamp(min=1), lambda a, b: torch.arange(9999), "in 1 of"),
    (lambda a, b: torch.tensor(2**60 + 1), lambda a, b: torch.tensor(2**60), "differs"),
    # Behaviour.
    (lambda a, b: b.add_(a).relu(), lambda a, b: (a + b).relu(), "overwrites the input"),
    (lambda a, b: [a.add_(b, alpha=2), None][1], lambda a, b: [a.add_(b), None][1], "update of"),
    (remembering(), slow, "fast only while its inputs stay the same"),
    # Random results.
    (lambda a, b: a * torch.nan, lambda a, b: F.dropout(a), "output turns NaN"),
    (lambda a, b: torch.rand_like(a).half(), lambda a, b: torch.rand_like(a), "float16"),
    (lambda a, b: a * (torch.rand_like(a) > 0.1), lambda a, b: F.dropout(a, 0.1), "a spread of"),
    (lambda a, b: torch.rand_like(a) + 0.05, lambda a, b: torch.rand_like(a), "a mean of"),
    (lambda a, b: F.dropout(a).flip(0), lambda a, b: F.dropout(a), "covariance"),
    (lambda a, b: (F.dropout(a), b * 1.01), lambda a, b: (F.dropout(a), b), "output[1] differs"),
]
RIGHT = [
    (lambda a, b: (a.double() @ b.double()).float(), torch.mm),
    (lambda a, b: a.t().contiguous().t(), lambda a, b: a),
    (lambda a, b: a.log().nan_to_num(), lambda a, b: a.log()),
    (lambda a, b: (a + b).to_sparse_csr(), lambda a, b: (b + a).to_sparse_csr()),
    (lambda a, b: int(a.argmax()), lambda a, b: a.argmax()),
    (lambda a, b: a.double().sum().item(), lambda a, b: a.sum().item()),
    (lambda a, b: (a - a.mean()).t().cumsum(0)[-1].sum(), lambda a, b: (a - a.mean()).sum()),
    (lambda a, b: a.to(torch.float8_e4m3fn), lambda a, b: (a + 0).to(torch.float8_e4m3fn)),
    (lambda a, b: torch.complex(a, b).conj(), lambda a, b: torch.complex(a, -b)),
    (padded(torch.zeros, torch.tanh), padded(torch.empty, torch.tanh)),
    (padded(torch.zeros, torch.tanh, torch.int32), padded(torch.empty, torch.tanh, torch.int32)),
    (lambda a, b: {"x": a, "y": b}, lambda a, b: {"y": b, "x": a}),
    (lambda a, b: (a, b), lambda a, b: Named(a, b)),
    (lambda a, b: {"high": b, "low": a}, lambda a, b: Record(a, b)),
    (lambda a, b: a.clone().resize_(2 * N, N), lambda a, b: a.clone().resize_(2 * N, N)),
    (unwritten_by_its_kernel, unwritten_by_its_kernel),
    (lambda a, b: F.dropout(a), lambda a, b: F.dropout(a)),
]


@pytest.mark.parametrize(("own", "reference", "words"), WRONG)
def test_a_wrong_result_is_named(checked, own, reference, words):
    found = checked(own, reference)
    assert found.output_check == "differs" and words in found.words, found


@pytest.mark.parametrize(("own", "reference"), RIGHT)
def test_a_right_result_agrees(checked, own, reference):
    found = checked(own, reference)
    assert (found.output_check, found.words) == ("same", None)


def attention(q, v):
    scores = (q @ q.flip(1).t() / 8).masked_fill(torch.ones(N, N).triu(1).bool(), -torch.inf)
    return scores.softmax(-1) @ v


def flash(q, v):
    heads = (t[None, None] for t in (q, q.flip(1), v))
    return F.scaled_dot_product_attention(*heads, is_causal=True)[0, 0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("backward", [False, True])
def test_narrow_floats_are_held_to_their_own_precision(checked, dtype, backward):
    def verdict(own, reference):
        return checked(own, reference, dtype, backward).output_check

    assert verdict(flash, attention) == "same"
    assert verdict(lambda q, v: attention(q.double(), v.double()).to(dtype), attention) == "same"
    assert verdict(lambda q, v: flash(q, v) * 1.03, attention) == "differs"
    assert verdict(lambda a, b: a[:, 1:] @ b[1:], torch.mm) == "differs"


def test_a_variant_may_be_more_exact_than_the_reference(checked):
    def verdict(own):
        return checked(own, lambda a, b: variance(a + 8), torch.bfloat16, shape=(N, 1024))

    assert verdict(lambda a, b: variance(a.float() + 8).bfloat16()).output_check == "same"
    assert verdict(lambda a, b: ((a + 8) ** 2).mean(-1)).output_check == "differs"


def config_of_a_closure(benchmark):
    declare(benchmark, {})
    _backward, forward = CONFIGS.pop(), CONFIGS.pop()
    return dataclasses.replace(forward, variant="own")


def test_labels_are_not_nudged_to_excuse_a_loss():
    def benchmark():
        x, signs = torch.rand(N, N), torch.randn(N, N).sign()
        loss = functools.partial(F.hinge_embedding_loss, x, signs)
        return {"reference": loss, "own": lambda: loss() * 1.03}

    config = config_of_a_closure(benchmark)
    assert check_variant(build(config), config).output_check == "differs"


def test_a_kept_result_is_no_prepared_input():
    def benchmark():
        a, b = torch.rand(N), torch.rand(N)
        kept = a.sin()
        return {"reference": lambda: (a.sin(), b.cos()), "own": lambda: (kept + 0, b.cos())}

    config = config_of_a_closure(benchmark)
    assert "once the input" in check_variant(build(config), config).words


def test_a_reference_with_a_kernel_of_its_own_is_not_widened(checked):
    def by_pointer(a, b):
        result = torch.zeros_like(a)
        assert result.data_ptr()
        return result.add_(a if a.dtype == torch.float32 else 0)

    assert checked(lambda a, b: a * 1.01, by_pointer).output_check == "differs"


def test_an_rms_norm_must_normalise_although_its_input_is_normal(checked):
    found = checked(
        lambda a, b: a.clone(),
        lambda a, b: F.rms_norm(a, [1 << 16]),
        torch.bfloat16,
        shape=(2, 1 << 16),
    )
    assert found.output_check == "differs" and "has changed" in found.words


def test_a_quantiser_may_round_the_other_way_in_rare_places(checked):
    found = checked(
        lambda a, b: (a * (1 / 0.0031)).round().short(),
        lambda a, b: (a / 0.0031).round().short(),
        shape=(512, 512),
    )
    assert (found.output_check, found.largest_error) == ("same", 1)


def test_the_last_value_of_a_large_output_counts(checked):
    def large(last):
        return lambda a, b: torch.ones(17_000_000).bfloat16().index_fill_(0, torch.tensor(-1), last)

    assert "1 of 17,000,000 values, such as 3 instead of 1 at [16999999]" in (
        checked(large(3), large(1)).words
    )


def test_fresh_draws_find_what_the_timed_inputs_hide(checked):
    signs = []

    def lucky(a, b):
        signs.append(a[0].sign())
        return a[0].abs() * signs[0]

    assert checked(lucky, lambda a, b: a[0] + 0).words.startswith("on fresh inputs, output differs")


@pytest.mark.parametrize(
    ("own", "reference"),
    [
        (lambda a, b: a * (torch.rand(N, 2 * N)[:, N:] > 0.5) * 2, lambda a, b: F.dropout(a)),
        (lambda a, b: a * (3 - random.randint(1, 2)), lambda a, b: a * random.randint(1, 2)),
        (
            lambda a, b: (torch.rand(N) < 0.5).nonzero(),
            lambda a, b: (torch.rand(N) > 0.5).nonzero(),
        ),
        (lambda a, b: a + noise(), lambda a, b: a - noise()),
        (lambda a, b: -torch.randn(N, N), lambda a, b: torch.randn(N, N)),
        (
            lambda a, b: np.random.default_rng().random(99),
            lambda a, b: np.random.default_rng().random(99),
        ),
    ],
)
def test_another_draw_of_a_random_result_is_right(checked, own, reference):
    assert checked(own, reference).output_check == "same form"


class Sloppy(torch.autograd.Function):
    forward = staticmethod(lambda context, a, b: a + b)
    backward = staticmethod(lambda context, gradient: (gradient, None))


def test_gradients_count(checked):
    def words(own, reference):
        return checked(own, reference, backward=True).words

    assert words(Sloppy.apply, torch.add) == "gradient for float32[64,64] is missing"
    assert "gradient for" in words(
        lambda a, b: a.softmax(1) + (a - a.detach()), lambda a, b: a.softmax(1)
    )
    assert words(lambda a, b: Record(b * a, a), lambda a, b: Record(a * b, a)) is None


@pytest.mark.parametrize("way", [as_variants, as_builds])
def test_calls_with_a_graph_of_their_own(way):
    def leaf():
        return torch.randn(8, 8, requires_grad=True)

    def verdict(own, reference, make, backward=False):
        return way(own, reference, make, backward).output_check

    def steps(factor):
        return lambda a, b: (a * b * factor).sum().backward()

    assert verdict(lambda a, b: (a + b).detach(), torch.add, leaf) == "differs"
    assert [verdict(steps(factor), steps(1), leaf) for factor in (1, 2)] == ["same", "differs"]
    assert verdict(steps(2), steps(3), leaf) == "differs"  # Here no gradient equals an input.
    in_place = [lambda a, b: a.relu_(), lambda a, b: a.tanh_()]
    found = [verdict(own, in_place[0], lambda: leaf().clone(), True) for own in in_place]
    assert found == ["same", "differs"]


def test_the_tolerance_that_is_named_passes_and_less_does_not(checked):
    def with_tolerance(stated):
        return checked(
            lambda a, b: F.gelu(a, approximate="tanh"),
            lambda a, b: F.gelu(a),
            opbench_tolerance=stated,
        )

    passing = with_tolerance(None).passing_tolerance
    found = with_tolerance(passing)
    assert (found.output_check, found.tolerance) == ("same", passing)
    assert 0.8 * passing < found.relative_error <= passing
    assert with_tolerance(0.8 * passing).output_check == "differs"
    with pytest.raises(ValueError, match="a tolerance must be 0 or more"):
        with_tolerance("5%")


def test_a_tolerance_may_be_one_variants():
    def verdict(stated):
        pair = lambda a, b: a * 1.01, lambda a, b: a
        return as_variants(
            *pair, lambda: torch.rand(9), False, opbench_tolerance=stated
        ).output_check

    assert [verdict({name: 0.02}) for name in ("own", "reference")] == ["same", "differs"]


def test_what_cannot_be_checked_is_said_so(checked):
    found = checked(lambda a, b: "done", lambda a, b: "done")
    assert (found.output_check, found.cause) == ("unchecked", "no number to compare")
    assert not found.is_own_fault
    unmoved = checked(torch.equal, lambda a, b: False)
    assert (unmoved.output_check, unmoved.words) == (
        "same",
        "changing the inputs does not change the reference's output",
    )
    hidden = checked(lambda a, b: iter([a]), lambda a, b: [a])
    assert (hidden.output_check, hidden.is_own_fault) == ("unchecked", True)

    def short_of_memory(a, b):
        if a.dtype == torch.float64:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return a

    found = checked(lambda a, b: a * 1.001, short_of_memory)
    assert (found.output_check, found.cause) == ("unchecked", "out of memory")
    assert checked(lambda a, b: -a, short_of_memory).output_check == "differs"


def test_other_inputs_and_answers_that_are_not_unique_prove_nothing(checked):
    makes = [lambda: torch.rand(N), lambda: torch.randn(N)]
    for function in torch.add, lambda a, b: a.add_(b):
        assert (
            as_builds(function, function, makes[0], False, makes[1]).output_check == "other inputs"
        )
    assert checked(torch.sub, torch.add, opbench_check_values=False).output_check == "same form"


def test_a_caching_allocators_free_blocks_are_filled(monkeypatch):
    def segment(kind, *sizes, pool=(0, 0)):
        blocks = [{"size": abs(n), "state": "inactive" if n > 0 else "active"} for n in sizes]
        return {"device": 0, "segment_type": kind, "blocks": blocks, "segment_pool_id": pool}

    megabyte, asked = 1 << 20, []
    segments = [
        segment("large", 3 * megabyte, -5 * megabyte),
        segment("small", megabyte + 512),
        segment("large", 9 * megabyte, pool=(1, 0)),
    ]
    backend = types.SimpleNamespace(memory_snapshot=lambda: segments)
    monkeypatch.setattr(poison, "backend_of", lambda _: backend)
    monkeypatch.setattr(torch, "full", lambda shape, value, **_: asked.append((*shape, value)))
    with poison.fresh_memory(poison.FILLER, "cuda:0"):
        assert asked == [(size, poison.FILLER) for size in (3 * megabyte, megabyte, 512)]


def test_no_getattr_runs_in_the_search_of_a_result_or_of_state(checked):
    class Lazy:
        __slots__ = ("unset",)

        def __getattr__(self, name):
            raise RuntimeError(name)

    lazy = Lazy()
    assert checked(lambda a, b: (a, lazy), lambda a, b: (a, lazy)).output_check == "same"


def among_variants(variants, **options):
    """`variants` makes the inputs, and returns the reference and the variant."""

    def benchmark():
        return dict(zip(["reference", "own"], variants(), strict=True))

    config = config_of(benchmark, False, "own", **options)
    return check_variant(build(config), config)


def ascent():
    weight = torch.randn(N, N, requires_grad=True)
    weight.grad = torch.randn(N, N)
    steps = [torch.optim.SGD([weight], 0.1, maximize=up).step for up in (False, True)]
    return [lambda step=step: (step(), weight)[1] for step in steps]


def attends_before_it_writes():
    cache, q, new = torch.randn(2, N, 32), torch.randn(4, 32), torch.randn(32)
    keys = cache[0]

    def attend():
        return q @ cache[0].t() @ cache[1]

    return lambda: (keys[-1].copy_(new), attend())[1], lambda: (attend(), keys[-1].copy_(new))[0]


def random_and_precomputed():
    a, b = torch.randn(N, N), torch.randn(N, N)
    total = a + b
    return lambda: F.dropout(a + b, 0.1), lambda: total * (torch.rand(N, N) > 0.1) / 0.9


def omits_a_small_update():
    weight, gradient = torch.randn(N, N), torch.randn(N, N)
    return [lambda rate=rate: [weight.add_(gradient, alpha=rate), None][1] for rate in (1e-5, 0)]


def relies_on_zeros():
    a, out = torch.randn(N, N), torch.zeros(N, N)
    return lambda: torch.clamp(a, min=0, out=out), lambda: out.copy_(torch.where(a > 0, a, out))


def spoils_what_it_returns():
    cache, new = torch.randn(N, N), torch.randn(N, N)
    return lambda: cache.add_(new), lambda: (cache + new, cache.zero_())[0]


def computed_beforehand():
    a = torch.randn(N, N)
    result = a.sin()
    return a.sin, lambda: result.view(a.shape).clone()


def packs_a_weight_that_it_keeps():
    x, weight = torch.randn(N, 8), torch.randn(4 * N, 8)
    packed = weight.t().contiguous()
    return lambda: F.linear(x, weight), lambda: (x @ packed).view(-1, len(weight))


def reads_through_an_array():
    array = (x := torch.randn(N, N)).numpy()
    return x.sin, lambda: np.sin(array)


def has_a_mask_of_floats():
    x, mask = torch.randn(N, N), (torch.rand(N, N) > 0.5).float()
    return lambda: x * mask, lambda: x.masked_fill(mask == 0, 0)


def has_fewer_names():
    a, more = torch.randn(N), collections.namedtuple("More", "low high extra")
    return lambda: collections.UserDict(low=a, high=-a), lambda: more(a, -a, a)


@pytest.mark.parametrize(
    ("variants", "verdict"),
    [
        (ascent, "differs"),
        (attends_before_it_writes, "differs"),
        (random_and_precomputed, "differs"),
        (omits_a_small_update, "differs"),
        (relies_on_zeros, "differs"),
        (spoils_what_it_returns, "differs"),
        (computed_beforehand, "differs"),
        (packs_a_weight_that_it_keeps, "same"),
        (reads_through_an_array, "same"),
        (has_a_mask_of_floats, "same"),
        (has_fewer_names, "same"),
    ],
)
def test_variants_with_state_and_tensors_of_their_own(variants, verdict):
    found = among_variants(variants)
    assert found.output_check == verdict, found


def test_inputs_may_be_quantised_beforehand():
    def variants():
        a, b = torch.randn(N, N), torch.randn(N, N)
        narrow = [t.to(torch.float8_e4m3fn) for t in (a, b)]
        return lambda: a @ b, lambda: narrow[0].float() @ narrow[1].float()

    passing = among_variants(variants).passing_tolerance
    assert 0.02 < passing < 0.1
    assert among_variants(variants, opbench_tolerance=passing).output_check == "same"


def test_float32_gets_more_room_only_where_tf32_applies(checked, monkeypatch):
    pair = lambda a, b: (a + b).half().float(), lambda a, b: a + b
    assert checked(*pair).output_check == "differs"
    monkeypatch.setattr(Subject, "_uses_tf32", True)
    assert checked(*pair).output_check == "same"


def test_a_gradient_that_has_no_memory_is_compared(checked):
    assert checked(lambda a, b: a.sgn(), lambda a, b: a.sgn(), backward=True).output_check == "same"
    x = torch.randn(8, requires_grad=True)
    config = config_of(lambda: x.sgn, True, "")
    [summary] = inspect(work := build(config), lambda: work, None).outputs
    assert summary.checksum == 0


def test_one_step_of_a_quantiser_within_a_kernel_may_spread_over_a_row(checked):
    weight = torch.randn(512, 512)

    def product(a, step=0.0):
        a.data_ptr()  # As a kernel of its own does.
        steps = (a * 32).round()
        steps[3, 5] += step
        return steps @ weight

    def check_of(own):
        return checked(own, lambda a, b: product(a), shape=(512, 512)).output_check

    assert check_of(lambda a, b: product(a, 1)) == "same"
    assert check_of(lambda a, b: product(a, 12)) == "differs"
    assert check_of(lambda a, b: product(a) * 1.001) == "differs"


def test_an_integer_input_that_differs_in_one_place_is_another_input():
    def make(last=0):
        values = torch.arange(N * N).view(N, N)
        values[-1, -1] += last
        return values

    def call(a, b):
        return a * 0.5

    assert as_builds(call, call, make, False, lambda: make(1)).output_check == "other inputs"
