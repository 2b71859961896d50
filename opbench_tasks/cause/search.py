"""Finds the builds at which a case got worse. No clock, no process.

A binary search follows the larger part of the change down to two neighbours, which must then pass
the full test. What lies before and after them is searched in the same way. That finds a second
step, and also mends a wrong turn.
"""

from dataclasses import dataclass, field
from typing import Protocol

from opbench_tasks.compare.trial import Comparison


@dataclass(frozen=True)
class Look:
    bad: bool
    row: Comparison


class Judge(Protocol):
    """Builds go by their place in the range."""

    def works(self, build: int) -> bool: ...

    def glance(self, good: int, other: int, whole: float | None = None) -> Look | None:
        """Whether `other` is worse; given the `whole` ratio, whether it has the larger part of it.

        None if the two could not be compared.
        """

    def confirm(self, good: int, bad: int) -> Look:
        """By the standard of an alert."""


@dataclass(frozen=True)
class Span:
    verdict: str  # found, gradual, unclear, no difference or unfinished.
    good: int
    bad: int
    row: Comparison | None = None


@dataclass
class Search:
    judge: Judge
    size: int
    found: list[Span] = field(default_factory=list)
    _open: tuple[int, int] | None = None  # Where it is looking.

    def run(self) -> list[Span]:
        """The earliest first. Empty if fewer than two builds work."""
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
        verdicts = {"same": "no difference", "faster": "no difference"}
        verdict = "gradual" if ends.bad else verdicts.get(ends.row.verdict, "unclear")
        return [Span(verdict, first, last, ends.row)]

    def so_far(self) -> list[Span]:
        unfinished = Span("unfinished", *(self._open or (0, self.size - 1)))
        return sorted([*self.found, unfinished], key=lambda span: span.good)

    def _search(self, first: int, last: int) -> Look | None:
        self._open = first, last
        ends = self.judge.glance(first, last)
        if ends and ends.bad:
            good, bad = self._narrow(first, last, ends.row.ratio or 1)
            if (step := self.judge.confirm(good, bad)).bad:
                self.found.append(Span("found", good, bad, step.row))
            for rest in (first, good), (bad, last):
                if rest[0] < rest[1]:
                    self._search(*rest)
        return ends

    def _narrow(self, good: int, bad: int, whole: float) -> tuple[int, int]:
        passed_over = set()
        while left := [build for build in range(good + 1, bad) if build not in passed_over]:
            middle = min(left, key=lambda build: abs(2 * build - good - bad))
            look = self.judge.glance(good, middle, whole) if self.judge.works(middle) else None
            if look is None:
                passed_over.add(middle)
                continue
            # The size changes only on evidence, or each step would add its noise to it.
            row = look.row
            if look.bad:
                bad = middle
                if row.ratio and (row.ratio_high or whole) < whole:
                    whole = row.ratio
            else:
                good = middle
                if row.ratio and (row.ratio_low or 1) > 1:
                    whole /= row.ratio
            self._open = good, bad
        return good, bad
