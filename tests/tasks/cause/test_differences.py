"""What is said of two profiles, and of two sizes."""

from dataclasses import replace

import pytest

from opbench_probe.protocol import OUTSIDE
from opbench_tasks.cause.differences import NOTHING, differences
from opbench_tasks.cause.growth import AddedTime, growth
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
    ("large", "words"),
    [
        ((5, 3, 7), "The cost is per call"),
        ((12, -5, 20), "The cost is per call"),
        ((80, 60, 100), "The cost grows with size"),
        ((40, -20, 100), "Whether the cost grows with size is unknown"),
    ],
)
def test_growth(large, words):
    assert growth(AddedTime(800, *large, "big"), AddedTime(50, 5, 4, 6, "small")).startswith(words)
