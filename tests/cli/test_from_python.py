"""`opbench.rank`, `opbench.time` and `opbench.compare`, on the caller's own closures."""

import gc
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import time
import types
import weakref

import numpy
import pytest
import torch

import opbench
from opbench import compare
from opbench_tasks.compare.ranked import Ranked


def taking(microseconds, result):
    def call():
        end_ns = time.perf_counter_ns() + 1000 * microseconds
        while time.perf_counter_ns() < end_ns:
            pass
        return result()

    return call


def by_variant(ranked, field="verdict", direction="forward"):
    rows = ranked.rows[ranked.rows.direction == direction]
    return dict(zip(rows.variant, rows[field], strict=True))


@pytest.fixture(scope="module")
def ranked():
    x = torch.rand(64)
    variants = {"torch": (200, x.sin), "<b>mine": (50, x.sin), "slow": (900, x.sin)}
    calls = {name: taking(*how) for name, how in variants.items()}
    return opbench.rank(calls | {"bad": x.cos, "broken": lambda: x[99]})


def test_the_fastest_that_is_right_wins(ranked):
    assert by_variant(ranked) == {
        "torch": "reference",
        "<b>mine": "faster",
        "slow": "slower",
        "bad": "wrong",
        "broken": "failed",
    }
    assert ranked.best == "<b>mine" and str(ranked).startswith("<b>mine is the fastest: ")
    assert "IndexError" in by_variant(ranked, "reason")["broken"]
    assert {*ranked.rows.columns} == {*Ranked.__dataclass_fields__}


def test_a_notebook_gets_a_table_and_a_plot(ranked, tmp_path):
    page = ranked._repr_html_()
    assert "<table" in page and "&lt;b&gt;mine" in page and "<b>mine" not in page
    assert ranked.plot(tmp_path / "rank.svg")._repr_png_().startswith(b"\x89PNG")
    assert "slow" in (tmp_path / "rank.svg").read_text()


def test_one_call_gets_its_time():
    timed = opbench.time(taking(300, lambda: None))
    [row] = timed.rows.to_dict("records")
    assert 300 <= row["time_us"] < row["time_high_us"] and str(timed).startswith("call takes ")


def test_a_backward_is_ranked_and_checked():
    x = torch.rand(32, requires_grad=True)
    ranked = opbench.rank(
        {"torch": lambda: x * x, "pow": lambda: x**2, "half": lambda: x * x.detach()}
    )
    assert by_variant(ranked, "output_check", "backward")["pow"] == "same"
    assert by_variant(ranked, direction="backward")["half"] == "wrong" and ranked.best != "half"


def test_a_tolerance_is_stated_by_variant():
    x = torch.rand(4096) + 1
    rough = {name: lambda: x * 1.01 for name in "ab"}
    ranked = opbench.rank({"torch": lambda: x * 1, **rough}, tolerance={"a": 0.05})
    checks = by_variant(ranked, "output_check")
    assert (checks["a"], checks["b"]) == ("same", "differs")


def test_the_process_is_left_as_it_was(capfd):
    x, w = torch.rand(50), torch.rand(50, requires_grad=True)
    w.grad = gradient = torch.ones(50)
    norm, own = torch.nn.BatchNorm1d(50), torch.Generator().manual_seed(1)

    def step():
        random.random(), numpy.random.rand(), torch.rand(1), torch.rand(1, generator=own)
        (x.add_(1) * w).sum().backward()
        return norm(torch.stack([x, w]))

    def state():
        tensors = x, w, w.grad, *norm.state_dict().values(), own.get_state(), torch.get_rng_state()
        return (
            [tensor.tolist() for tensor in tensors],
            (w.grad is gradient, norm.weight.grad, w.requires_grad),
            (random.getstate(), numpy.random.get_state()[1].tolist(), numpy.random.get_state()[2]),
            (torch.get_num_threads(), os.sched_getaffinity(0), dict(os.environ), [*sys.path]),
            (gc.isenabled(), gc.get_freeze_count(), gc.get_threshold(), sys.getprofile()),
            (torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()),
        )

    before = state()
    ranked = opbench.rank({"a": step, "b": lambda: step()})
    assert ranked.rows.time_us.notna().all(), ranked
    assert state() == before and capfd.readouterr() == ("", "")


def test_a_backward_of_the_callers_graph_is_checked_and_leaves_no_gradient():
    x = torch.rand(16, requires_grad=True)
    results, seed = {"sin": x.sin(), "again": x.sin(), "cos": x.cos()}, torch.ones(16)
    calls = {name: lambda y=y: y.backward(seed, retain_graph=True) for name, y in results.items()}
    checks = by_variant(opbench.rank(calls), "output_check")
    assert (checks["again"], checks["cos"], x.grad) == ("same", "differs", None)


def test_an_optimizer_and_what_a_call_replaces_are_put_back():
    model, x, out = torch.nn.Linear(4, 4), torch.rand(2, 4), torch.empty(0)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    cache, array = types.SimpleNamespace(keys=x[:1]), numpy.ones(3)
    generator, keys = numpy.random.default_rng(0), cache.keys
    pending = model(x.clone().requires_grad_()).sum()

    def step():
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step(), schedule.step()
        cache.keys = torch.cat([cache.keys, x])
        torch.sin(x, out=out), array.__iadd__(generator.random())

    opbench.time(step)
    assert not optimizer.state and optimizer.param_groups[0]["lr"] == 1e-3
    assert (schedule.last_epoch, cache.keys is keys, out.shape) == (0, True, (0,))
    assert array.tolist() == [1, 1, 1]
    assert generator.random() == numpy.random.default_rng(0).random()
    pending.backward()
    assert model.bias.grad.tolist() == [2] * 4


def test_a_call_that_lengthens_the_callers_graph_is_refused():
    x = torch.ones(3, requires_grad=True)
    h = x * 3
    with pytest.raises(opbench.OpbenchError, match="overwrites a tensor that autograd"):
        opbench.time(lambda: h.mul_(2))
    h.sum().backward()
    assert h.tolist() == x.grad.tolist() == [3, 3, 3]


def test_autocasts_cache_makes_no_variant_wrong():
    model, x = torch.nn.Linear(64, 64, bias=False), torch.randn(4, 64)
    calls = {"a": lambda: model(x), "b": lambda: x.bfloat16() @ model.weight.bfloat16().T}
    with torch.autocast("cpu"), torch.no_grad():
        assert by_variant(opbench.rank(calls), "output_check")["b"] == "same"


def test_an_interrupt_leaves_the_inputs_too():
    x, calls = torch.zeros(3), iter(range(10**9))

    def interrupted():
        x.add_(1)
        if next(calls) == 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        opbench.time(interrupted)
    assert not x.any() and gc.isenabled()
    assert opbench.time(x.sin).rows.time_us[0] > 0


def test_the_callers_tensors_are_not_kept():
    def rank_once():
        x = torch.rand(9)
        return opbench.rank({"a": lambda: x + 1, "b": lambda: 1 + x}), weakref.ref(x)

    _ranked, reference = rank_once()
    gc.collect()
    assert reference() is None


def test_a_running_profiler_goes_on():
    x = torch.rand(4)
    with torch.profiler.profile() as profiler:
        opbench.time(taking(200, x.sin))
        x.cos()
    assert "aten::cos" in {event.name for event in profiler.events()}


def test_clear_losers_among_many_stop_early():
    x, times_us = torch.rand(8), {"torch": 400, "best": 200} | {f"loser{n}": 400 for n in range(30)}
    counters = {name: itertools.count() for name in times_us}  # A number would be put back.

    def variant(counter, microseconds):
        return taking(microseconds, lambda: (next(counter), x.sin())[1])

    ranked = opbench.rank({name: variant(counters[name], us) for name, us in times_us.items()})
    calls = {name: next(counter) for name, counter in counters.items()}
    assert ranked.best == "best"
    assert statistics.median(calls.values()) < 0.7 * calls["torch"]


def test_the_first_call_imports_no_server_library():
    code = (
        "import sys, torch, opbench; x = torch.rand(3);"
        "print(opbench.rank({'a': x.sin, 'b': x.sin}).best in 'ab',"
        "{'prefect', 'boto3', 'pandas', 'matplotlib'} & {*sys.modules})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True set()\n", "")


def without_gradients():
    torch.set_grad_enabled(False)


@pytest.mark.parametrize(
    ("variants", "keywords", "words"),
    [
        ([abs], {}, "takes a dict"),
        ({}, {}, "needs a variant"),
        ({"a": 3}, {}, "lambda"),
        ({"a": int}, {"tolerance": -1}, "tolerance"),
        ({"mine": int}, {"tolerance": {"mien": 0.1}}, "nearest: mine"),
        ({"a": int}, {"threads": 0}, "threads"),
        ({"a": int}, {"device": "cuda:7"}, "no device cuda:7"),
        ({"a": int, "b": without_gradients}, {}, "'b' changes torch's setting grad_enabled"),
        ({"a": lambda: opbench.time(int)}, {}, "another ranking"),
    ],
)
def test_bad_usage(variants, keywords, words):
    with pytest.raises(opbench.OpbenchError, match=words):
        opbench.rank(variants, **keywords)
    assert torch.is_grad_enabled()


def test_the_references_own_error_is_raised():
    with pytest.raises(ZeroDivisionError):
        opbench.rank({"a": lambda: 1 / 0, "b": int})


def test_compare_gives_the_commands_rows(opbench, tmp_path):
    for name, function in {"old": "sin", "new": "cos"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "ops.py").write_text(f"def work(x): return x.{function}()")
    (suite := tmp_path / "work.py").write_text(
        "import opbench, ops, torch\n@opbench.benchmark()\n"
        "def work():\n    x = torch.rand(9)\n    return lambda: ops.work(x)"
    )
    (config := tmp_path / "c.toml").write_text(
        "timing.processes = 1\ncompare.max_waves = 3\n"
        + "".join(f"targets.{n}.env.PYTHONPATH = '{tmp_path / n}'\n" for n in ("old", "new"))
    )
    compared = compare("old", "new", suite=suite, config=config)
    flags = f"--suite={suite}", f"--config={config}", "--format=json"
    [expected] = json.loads(opbench("compare", "old", "new", *flags, status=1).stdout)
    [row] = compared.rows.to_dict("records")
    assert row.keys() == expected.keys() and not compared.passed
    for field in "case_id", "case_name", "output_check", "output_change":
        assert row[field] == expected[field]


def test_a_cache_may_keep_a_tensor_from_within_vmap():
    x, cache = torch.rand(3, 4), {}

    def row(values):
        cache["last"] = values
        return values * 2

    torch.vmap(row)(x)
    ranked = opbench.rank({"vmap": lambda: torch.vmap(row)(x), "plain": lambda: x * 2})
    assert ranked.rows.output_check[1] == "same"
