"""Weighted least squares on a graph of measured differences, for many graphs at once.

It is Gaussian elimination in its form for networks, the star-mesh transform, from the last node to
the first. Takahashi's recurrence then gives the variances. The work grows with the number of nodes
alone, since a build is only ever compared with a few earlier ones.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Values = NDArray[np.float64]
_CHANCE_SDS = 3  # A misfit that lies further above its expectation is taken as real.


class Differences(NamedTuple):
    """Measured differences. Each says that node `later` lies `amount` above node `earlier`."""

    later: Numbers
    earlier: Numbers
    amount: Values
    weight: Values  # One over its variance.

    def where(self, chosen: NDArray[np.bool_] | Numbers | slice) -> "Differences":
        return Differences(*(column[chosen] for column in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Fit:
    """One value for each node. A height is relative to the root, the first node linked to it."""

    height: Values
    variance: Values
    root: Numbers


@dataclass(frozen=True)
class _Stars:
    """The differences (arms) from the nodes of one rank, and each pair of arms of one node."""

    arms: Differences
    node_of_arm: Numbers  # A position in `nodes`.
    nodes: Numbers
    total_weight: Values
    one_arm: Numbers
    other_arm: Numbers  # It leads to the later neighbour of the two.

    def mesh(self) -> Differences:
        """Return the differences between the neighbours that replace the eliminated nodes."""
        one, other = self.arms.where(self.one_arm), self.arms.where(self.other_arm)
        weight = one.weight * other.weight / self.total_weight[self.node_of_arm[self.one_arm]]
        return Differences(other.earlier, one.earlier, one.amount - other.amount, weight)


def fit(rank: Numbers, measured: Differences) -> Fit:
    """Fit a height to each node.

    A graph's nodes have consecutive numbers, and `rank` counts them from 0 in each graph.
    Where differences contradict one another by more than their weights allow, the variances of
    their graph grow by as much (Birge's ratio).
    """
    size, (later, earlier, amount, weight) = len(rank), measured
    upwards = np.where(later > earlier, amount, -amount)
    measured = Differences(np.maximum(later, earlier), np.minimum(later, earlier), upwards, weight)
    measured = measured.where(np.argsort(rank[measured.later], kind="stable"))
    ends = np.searchsorted(rank[measured.later], np.arange(rank.max(initial=0) + 2))
    waiting, steps, misfit = measured.where(slice(0)), list[_Stars](), np.zeros(size)
    for turn in reversed(range(1, len(ends) - 1)):
        waiting = _merged(_joined(waiting, measured.where(slice(*ends[turn : turn + 2]))), misfit)
        is_due = rank[waiting.later] == turn
        steps.append(_stars(waiting.where(is_due)))
        waiting = _joined(waiting.where(~is_due), steps[-1].mesh())
    found = _substituted(size, steps[::-1])

    nodes = np.bincount(found.root, minlength=size)
    spare = np.bincount(found.root[measured.later], minlength=size) - np.maximum(nodes - 1, 0)
    misfits = np.bincount(found.root, misfit, size)
    is_real = (spare > 0) & (misfits > spare + _CHANCE_SDS * np.sqrt(2 * spare))
    growth = np.where(is_real, misfits / np.maximum(spare, 1), 1)
    return Fit(found.height, found.variance * growth[found.root], found.root)


def _joined(one: Differences, other: Differences) -> Differences:
    columns: Any = map(np.concatenate, zip(one, other, strict=True))
    return Differences(*columns)


def _merged(own: Differences, misfit: Values) -> Differences:
    """Average the differences of each pair of nodes, and add what they disagree by to `misfit`."""
    pairs, pair = np.unique(own.later * len(misfit) + own.earlier, return_inverse=True)
    weight = _sums(pair, own.weight)
    amount = _sums(pair, own.weight * own.amount) / weight
    np.add.at(misfit, own.later, own.weight * (own.amount - amount[pair]) ** 2)
    return Differences(pairs // len(misfit), pairs % len(misfit), amount, weight)


def _stars(arms: Differences) -> _Stars:
    nodes, node = np.unique(arms.later, return_inverse=True)
    ones, others = [node[:0]], [node[:0]]
    for apart in range(1, np.bincount(node).max(initial=0)):
        ones.append(np.flatnonzero(node[:-apart] == node[apart:]))
        others.append(ones[-1] + apart)
    total_weight = _sums(node, arms.weight)
    return _Stars(arms, node, nodes, total_weight, np.concatenate(ones), np.concatenate(others))


def _substituted(size: int, steps: list[_Stars]) -> Fit:
    """Substitute back: a node's height is the weighted mean of its neighbours' estimates."""
    height, variance, root = np.zeros(size), np.zeros(size), np.arange(size)
    own_pairs = [step.arms.later * size + step.arms.earlier for step in steps]
    pairs = np.sort(np.concatenate([root[:0], *own_pairs]))
    covariances = np.zeros(len(pairs))
    for step, own in zip(steps, own_pairs, strict=True):
        near, node, one, other = step.arms.earlier, step.node_of_arm, step.one_arm, step.other_arm
        share = step.arms.weight / step.total_weight[node]
        between = covariances[np.searchsorted(pairs, near[other] * size + near[one])]
        with_near = share * variance[near]
        np.add.at(with_near, one, share[other] * between)
        np.add.at(with_near, other, share[one] * between)
        covariances[np.searchsorted(pairs, own)] = with_near
        height[step.nodes] = _sums(node, share * (height[near] + step.arms.amount))
        variance[step.nodes] = 1 / step.total_weight + _sums(node, share * with_near)
        root[step.arms.later] = root[near]
    return Fit(height, variance, root)


def _sums(group: Numbers, values: Values) -> Values:
    return np.bincount(group, values).astype(np.float64, copy=False)
