"""Timer calls whose times a script chooses by."""

import time

import pytest
import torch
from torch.utils.benchmark import Timer

from opbench_probe.functions import reports
from opbench_probe.functions.choosing import _orders_result, measured_ms


def bench(call):
    return Timer("call()", globals={"call": call}).timeit(3).median


def test_a_line_is_timed_by_its_reported_call_however_many_trials_come_first():
    def line():
        best = float("inf")
        for wait in 0.02, 0.008, 0.001:
            if (found := bench(lambda wait=wait: time.sleep(wait))) >= best:
                break
            best = found
        return bench(lambda: "the reported call")

    timed = reports._timed_by(None, lambda scope: scope is globals(), line, {})
    assert timed.call() == "the reported call"


@pytest.mark.parametrize(
    ("source", "orders"),
    [
        ("print(bench(lambda: torch.softmax(x, 0)))", False),
        ("print(bench(lambda: x.max() > 0))", False),
        ("softmax_ms(bench(f))", False),
        ("min(sizes, key=lambda n: bench(f))", True),
        ("numpy.argmin([bench(f) for f in every])", True),
    ],
)
def test_only_an_ordering_of_the_time_counts(source, orders):
    assert _orders_result(source, 1) == orders


def test_measuring_does_not_let_a_cache_grow():
    cache = {"keys": torch.zeros(1)}

    def step():
        cache["keys"] = torch.cat([cache["keys"], torch.ones(1)])

    assert measured_ms(step, None, []) > 0
    assert len(cache["keys"]) == 1
