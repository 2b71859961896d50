import numpy as np
import pytest

from opbench_tasks.trends.least_squares import Differences, fit


def differences(rows):
    later, earlier, amount, weight = map(np.array, zip(*rows, strict=True))
    return Differences(later, earlier, amount.astype(float), weight.astype(float))


def test_it_agrees_with_the_normal_equations_on_many_graphs_at_once():
    draw, sizes, rows, expected = np.random.default_rng(0), [1, 2, 9, 40, 17], [], []
    for first, size in zip(np.cumsum([0, *sizes]), sizes, strict=False):
        ends = [(n, draw.integers(n)) for n in range(1, size) for _ in range(draw.integers(1, 4))]
        design, truth = np.zeros((len(ends), size)), draw.normal(size=size)
        for row, (one, other) in zip(design, ends, strict=True):
            row[one], row[other] = 1, -1
        weights = draw.uniform(1, 100, len(ends))
        amounts = design @ truth + draw.normal(0, 0.5 / np.sqrt(weights))
        for (one, other), amount, weight in zip(ends, amounts, weights, strict=True):
            row = (one, other, amount) if draw.random() < 0.5 else (other, one, -amount)
            rows.append((first + row[0], first + row[1], row[2], weight))
        covariance = np.linalg.inv(design[:, 1:].T * weights @ design[:, 1:])
        heights = covariance @ (design[:, 1:].T * weights) @ amounts
        expected += [
            (0, 0, first),
            *((h, v, first) for h, v in zip(heights, np.diag(covariance), strict=True)),
        ]
    found = fit(np.concatenate([np.arange(size) for size in sizes]), differences(rows))
    assert np.transpose([found.height, found.variance, found.root]) == pytest.approx(
        np.array(expected)
    )


def test_nodes_that_nothing_links_have_a_root_of_their_own():
    found = fit(np.arange(5), differences([(1, 0, 2, 1), (4, 3, 5, 4)]))
    assert list(found.root) == [0, 0, 2, 3, 3]
    assert (list(found.height), list(found.variance)) == ([0, 2, 0, 0, 5], [0, 1, 0, 0, 0.25])


def test_differences_that_contradict_one_another_widen_their_intervals():
    found = fit(np.arange(2), differences([(1, 0, 0, 1), (1, 0, 10, 1)]))
    assert (found.height[1], found.variance[1]) == (5, 25)
