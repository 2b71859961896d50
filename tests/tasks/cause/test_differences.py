"""What is said of two profiles, and of two sizes."""

from dataclasses import replace

import pytest

from opbench_probe.base.protocol import OUTSIDE
from opbench_tasks.cause.differences import NOTHING, differences
from opbench_tasks.cause.growth import AddedTime, Cost, growth
from opbench_tasks.cause.profiles import Node, Profiles

ADD = Node("aten::add", (1, 1), (100, 101), True)


SETTINGS = {"threads": "1", "MKL": "2024", "USE_X": "ON"}


SAME = Profiles([ADD], [], ([8], [8]), ({"f": 1}, {"f": 1}), (SETTINGS, SETTINGS))


@pytest.mark.parametrize(
    ("change", "line"),
    [
        ({}, NOTHING),
        ({"tree": [replace(ADD, self_us=(100, 150), significant=False)]}, NOTHING),
        ({"tree": [replace(ADD, self_us=(100, 110))]}, "aten::add: 100 µs before, 110 µs after"),
        ({"tree": [Node(OUTSIDE, (1, 1), (5, 15), True)]}, "Time outside any operator: 5.00 µs"),
        (
            {"tree": [ADD, Node("aten::clone > aten::copy_", (0, 1), (0, 9), True)]},
            "An extra copy in each call, taking 9.00 µs: aten::clone > aten::copy_",
        ),
        (
            {"kernels": [Node("fast", (1, 0), (3, 0), True), Node("slow", (0, 2), (0, 9), True)]},
            "CUDA kernels: 1 before, 2 after; added 2 × slow; gone fast",
        ),
        ({"allocations": ([8], [8, 4000])}, "Allocations: 1 (8 B) before, 2 (4.008 kB) after"),
        ({"python": ({}, {"g": 1})}, "Python calls: 0 before, 1 after; added g"),
        ({"configuration": (SETTINGS, SETTINGS | {"MKL": "2025"})}, "MKL: 2024 before, 2025 after"),
        ({"configuration": (SETTINGS, SETTINGS | {"USE_X": "0"})}, "Build flags differ: USE_X"),
    ],
)
def test_the_most_telling_line(change, line):
    assert differences(replace(SAME, **change), 10)[0].startswith(line)


@pytest.mark.parametrize(
    ("added_us", "elements", "cost"),
    [
        ((5, 3, 7), [1600], Cost.PER_CALL),
        ((12, -5, 20), [1600], Cost.PER_CALL),
        ((80, 60, 100), [1600], Cost.GROWS),
        ((40, -20, 100), [1600], Cost.UNKNOWN),
        ((3, -200, 200), [1600], Cost.UNKNOWN),  # The noise would hide work on each element.
        ((9, 8, 10), [200], Cost.UNKNOWN),  # The sizes are too close.
        ((0, -1, 1), [1600], Cost.UNKNOWN),  # Only the small size has the cost.
        ((5, 3, 7), [1600, 1600], Cost.UNKNOWN),  # The inputs cannot be matched.
    ],
)
def test_growth(added_us, elements, cost):
    large = AddedTime(800, *added_us, "big", elements)
    assert growth(large, AddedTime(50, 5, 4, 6, "small", [100])).cost == cost


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (1, "The cost is per call"),
        (4096, "The cost is per call, or lies in the inputs that kept their size"),
    ],
)
def test_a_cost_may_lie_in_an_input_that_was_not_resized(weights, words):
    large = AddedTime(40, 5, 4, 6, "big", [800, weights])  # It need not take longer.
    small = AddedTime(50, 5, 4, 6, "small", [100, weights])
    assert str(growth(large, small)) == f"{words}: +5.00 µs on small, +5.00 µs on big"
