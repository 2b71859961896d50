"""Estimates the levels of some series from their rows of the table of pairs.

A line is a series that carries on across timing methods: one case and its inputs, on one track and
testbed. A level is one build's time over another's, from a least-squares fit to all comparisons.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from opbench_tasks.compare.overall import Z_95
from opbench_tasks.trends.least_squares import Differences, Numbers, Values, fit

SEAMS = (None, "another machine", "another method", "no comparison")
_MACHINE, _METHOD, _GAP = 1, 2, 3
_GAP_MARGIN = 0.03  # Across a gap, the interval covers the change in raw times and this much.
_FEW_RUNS = 3
_INSTALLATION_ERROR = 0.005  # Repeating a comparison of two builds does not reduce this error.
NEEDED = ("line", "run_id", "build_key", "baseline_keys", "log_ratios", "errors")
FOR_LEVELS = (*NEEDED, "median_us", "host", "method")


@dataclass(frozen=True)
class Relative:
    """For each row, the log of its time over that of a reference, with its standard error."""

    log_ratio: Values
    error: Values

    def interval(self) -> tuple[Values, Values, Values]:
        low, ratio, high = (np.exp(self.log_ratio + n * Z_95 * self.error) for n in (-1, 0, 1))
        return ratio, low, high


class Lines:
    def __init__(self, rows: pa.Table) -> None:
        """Sort the rows by line and then by run. All arrays follow that order."""
        line, run = _ranks(rows["line"]), _ranks(rows["run_id"])
        order = np.lexsort([run, line])
        self.rows, self.line = rows.take(order).combine_chunks(), line[order]
        # The numbers of each line's first and last row.
        self.first = np.flatnonzero(np.diff(self.line, prepend=-1))
        self.last = np.append(self.first[1:], len(order)) - 1

        lists: Any = self.rows["baseline_keys"].chunk(0)
        self._row_of_pair = np.asarray(pc.list_parent_indices(lists), np.int64)
        named: Any = [self.rows["build_key"].chunk(0), lists.flatten()]
        keys = _ranks(pa.chunked_array(named))
        owners = np.concatenate([self.line, self.line[self._row_of_pair]])
        builds, build = np.unique(owners * len(keys) + keys, return_inverse=True)
        self._line_of_build = builds // len(keys)
        self._build, self._baseline = np.split(build, [len(order)])
        # When each build first appears. A baseline comes just before its candidate.
        self._met = np.full(len(builds), np.inf)
        np.minimum.at(self._met, build, np.append(np.arange(len(order)), self._row_of_pair - 0.5))
        self.comparisons = np.bincount(self._row_of_pair, minlength=len(order))

    def __len__(self) -> int:
        return len(self.first)

    def values(self, column: str) -> Values:
        return np.asarray(self.rows[column].to_numpy(), np.float64)

    def relative_to(self, reference: Numbers) -> Relative:
        """Return the levels relative to one row of each line, or NaN where nothing links them."""
        found, root = self._fitted(reference)
        is_linked = root == root[reference][self.line]
        return Relative(*(np.where(is_linked, own, np.nan) for own in vars(found).values()))

    @property
    def levels(self) -> Relative:
        """The levels relative to each line's first build. An uncompared build has none."""
        return self._carried[0]

    @cached_property
    def seams(self) -> Numbers:
        """For each row, the index in `SEAMS` of the discontinuity just before it."""
        host, method = _ranks(self.rows["host"]), _ranks(self.rows["method"])
        _, firsts, own = np.unique(
            self.line * len(host) + host, return_index=True, return_inverse=True
        )
        rows = np.arange(len(host))
        lasts = np.zeros_like(firsts)
        np.maximum.at(lasts, own, rows)
        # A machine is not replaced if workers take turns, or if each night has a new pod.
        is_replaced = (firsts[own] == rows) & np.roll(lasts[own] == rows, 1)
        hosts, runs = np.bincount(self.line[firsts]), self.last - self.first + 1
        is_replaced &= ((hosts < runs) | (runs <= _FEW_RUNS))[self.line]
        kinds = [self._carried[1], method != np.roll(method, 1), is_replaced]
        seams = np.select(kinds, [_GAP, _METHOD, _MACHINE])
        seams[self.first] = 0
        return seams

    @cached_property
    def _carried(self) -> tuple[Relative, NDArray[np.bool_]]:
        """Continue the levels across gaps that no comparison spans, and mark each gap's row."""
        found, root = self._fitted(self.first)
        level, variance = found.log_ratio, found.error**2
        is_apart, is_gap = root != root[self.first][self.line], np.zeros(len(root), bool)
        is_compared = np.isin(root, root[self._row_of_pair])
        level[is_apart & ~is_compared] = np.nan
        later = np.flatnonzero(is_apart & is_compared)
        times_us = self.values("median_us")
        for start in np.sort(later[np.unique(root[later], return_index=True)[1]]):
            first, end = self.first[self.line[start]], self.last[self.line[start]] + 1
            before = first + np.flatnonzero(~np.isnan(level[first:start]))[-1]
            own = start + np.flatnonzero(root[start:end] == root[start])
            unknown = (abs(np.log(times_us[start] / times_us[before])) + _GAP_MARGIN) / Z_95
            level[own] += level[before] - level[start]
            variance[own] += variance[before] + variance[start] + unknown**2
            is_gap[start] = True
        return Relative(level, np.sqrt(variance)), is_gap

    def _fitted(self, reference: Numbers) -> tuple[Relative, Numbers]:
        """Return each row's level, and the node that the level is relative to."""
        met = self._met.copy()
        met[self._build[reference]] = -1
        node = np.empty(len(met), np.int64)
        node[np.lexsort([met, self._line_of_build])] = np.arange(len(met))
        rank = np.arange(len(met)) - np.searchsorted(self._line_of_build, self._line_of_build)
        amount, error = (
            np.asarray(pc.list_flatten(self.rows[name]).to_numpy(), np.float64)
            for name in ("log_ratios", "errors")
        )
        own = node[self._build]
        measured = Differences(own[self._row_of_pair], node[self._baseline], amount, error**-2)
        found = fit(rank, measured)
        variance = found.variance[own] + (found.variance[own] > 0) * _INSTALLATION_ERROR**2
        return Relative(found.height[own], np.sqrt(variance)), found.root[own]


def _ranks(texts: "pa.ChunkedArray[Any]") -> Numbers:
    """Number the distinct texts from 0 in sorted order, and return each text's number."""
    coded: Any = pc.dictionary_encode(texts.combine_chunks(), null_encoding="encode")
    order = np.asarray(pc.sort_indices(coded.dictionary), np.int64)
    return np.argsort(order)[np.asarray(coded.indices, np.int64)]
