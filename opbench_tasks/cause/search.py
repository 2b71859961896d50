"""Searches a range of builds for those at which a case got worse.

A binary search follows the larger part of the change down to two neighbouring builds, which must
then pass the full test. The ranges before and after them are searched in the same way. That finds
any second regression, and also recovers from a wrong turn.
"""

from dataclasses import dataclass, field
from typing import Protocol

from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.store.records import BisectVerdict


@dataclass(frozen=True)
class BisectStep:
    """One comparison in a search, and whether it found the later build worse."""

    bad: bool
    row: Comparison


class Judge(Protocol):
    """Compares builds for a search. Each build is identified by its index in the range."""

    def works(self, build: int) -> bool: ...

    def quick_trial(self, good: int, other: int, whole: float | None = None) -> BisectStep | None:
        """Compare two builds quickly, or return None if they could not be compared.

        The step is `bad` if `other` is worse than `good`. If `whole`, the ratio over the entire
        range, is given, it is `bad` only if most of that change lies between these two builds.
        """

    def confirm(self, good: int, bad: int) -> BisectStep:
        """Compare two builds with the strict test that an alert must pass."""


@dataclass(frozen=True)
class BuildSpan:
    verdict: BisectVerdict
    good: int
    bad: int
    row: Comparison | None = None


@dataclass
class Search:
    judge: Judge
    size: int
    found: list[BuildSpan] = field(default_factory=list)
    _open: tuple[int, int] | None = None  # The range that is currently being searched.

    def run(self) -> list[BuildSpan]:
        """Run the search, and return the spans at which the case got worse, earliest first.

        If there is none, return one span whose verdict says why. If fewer than two builds work,
        return an empty list.
        """
        builds = range(self.size)
        first = next(filter(self.judge.works, builds), self.size)
        last = next(filter(self.judge.works, reversed(builds[first + 1 :])), None)
        if last is None:
            return []
        ends = self._search(first, last)
        if self.found:
            return sorted(self.found, key=lambda span: span.good)
        if ends is None or ends.bad:
            self._open = first, last
            ends = self.judge.confirm(first, last)
        verdict = BisectVerdict.GRADUAL if ends.bad else BisectVerdict.UNCLEAR
        if not ends.bad and ends.row.verdict in (Verdict.SAME, Verdict.FASTER):
            verdict = BisectVerdict.NO_DIFFERENCE
        return [BuildSpan(verdict, first, last, ends.row)]

    def so_far(self) -> list[BuildSpan]:
        unfinished = BuildSpan(BisectVerdict.UNFINISHED, *(self._open or (0, self.size - 1)))
        return sorted([*self.found, unfinished], key=lambda span: span.good)

    def _search(self, first: int, last: int) -> BisectStep | None:
        self._open = first, last
        ends = self.judge.quick_trial(first, last)
        if ends and ends.bad:
            good, bad = self._narrow(first, last, ends.row.ratio or 1)
            if (step := self.judge.confirm(good, bad)).bad:
                self.found.append(BuildSpan(BisectVerdict.FOUND, good, bad, step.row))
            for rest in (first, good), (bad, last):
                if rest[0] < rest[1]:
                    self._search(*rest)
        return ends

    def _narrow(self, good: int, bad: int, whole: float) -> tuple[int, int]:
        passed_over = set()
        while left := [build for build in range(good + 1, bad) if build not in passed_over]:
            middle = min(left, key=lambda build: abs(2 * build - good - bad))
            step = self.judge.quick_trial(good, middle, whole) if self.judge.works(middle) else None
            if step is None:
                passed_over.add(middle)
                continue
            # `whole` is updated only on a significant result, or each step would add noise to it.
            row = step.row
            if step.bad:
                bad = middle
                if row.ratio and (row.ratio_high or whole) < whole:
                    whole = row.ratio
            else:
                good = middle
                if row.ratio and (row.ratio_low or 1) > 1:
                    whole /= row.ratio
            self._open = good, bad
        return good, bad
