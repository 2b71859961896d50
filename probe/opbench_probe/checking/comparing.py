"""Makes one call of each side, has them judged, and keeps what the check needs of that."""

from __future__ import annotations

import contextlib
import math
from typing import NamedTuple

from opbench_probe.checking.findings import CallFails, Unchecked
from opbench_probe.checking.instance import Observation
from opbench_probe.checking.judging import Judge, Options, Side
from opbench_probe.checking.matching import Twins
from opbench_probe.checking.subject import Subject
from opbench_probe.checking.values import Values, crc_of
from opbench_probe.messages.checking import CALL_FAILS, UNLIKE, Run

_SAMPLE = 1 << 12  # Values, which show whether a change of an input has moved a result.


class Sketch(NamedTuple):
    """What is kept of one side's call. The values themselves are let go."""

    samples: list[Values]
    written: list[int]  # Its inputs.
    unshared: int  # How many inputs it reads that the other side does not have.
    crcs: list[int]  # Only of the first call, and if its values are not compared.


class Outcome(NamedTuple):
    fault: str | None
    is_of_precision: bool
    largest: list[float]
    relative: list[float]
    unexcused: list[float]  # Those of `relative` that a stated tolerance would have to cover.
    twins: Twins
    own: Sketch
    theirs: Sketch


class Comparer:
    def __init__(self, own: Subject, reference: Side, options: Options) -> None:
        self.own, self.reference, self.options = own, reference, options
        self.judge = Judge(own, reference, options)
        self.given = Run()  # The call on the inputs that were timed.
        self.outcomes: list[Outcome] = []  # Those that count.

    @property
    def fault(self) -> str | None:
        return next((one.fault for one in self.outcomes if one.fault), None)

    @property
    def is_settled(self) -> bool:
        """Whether it is wrong, and no tolerance is left to work out."""
        return any(
            one.fault and not (one.is_of_precision and all(map(math.isfinite, one.relative)))
            for one in self.outcomes
        )

    def count(self, outcome: Outcome, when: str = "") -> None:
        self.outcomes.append(outcome._replace(fault=outcome.fault and when + outcome.fault))
        self.judge.only_measures |= bool(outcome.fault)

    def observe(self, own_run: Run, their_run: Run) -> tuple[Observation, Observation]:
        """The variant goes first, when the right answer lies nowhere in memory."""
        found: Observation | CallFails
        try:
            with self._shared_inputs_set(their_run):
                found = self.own.observe(own_run)
        except Exception as error:
            found = CallFails.of(error, is_own=True)
        try:
            expected = self.reference.observe(
                their_run, None if isinstance(found, CallFails) else found
            )
        except Exception as error:
            raise CallFails.of(error) from None
        if isinstance(found, CallFails):
            raise found
        return found, expected

    def compare(self, own_run: Run, their_run: Run) -> Outcome:
        found, expected = self.observe(own_run, their_run)
        # Such a graph grows with each call, and only a new instance has the one that was timed.
        if found.about.overwrites_graph or expected.about.overwrites_graph:
            if not self.own.can_be_remade:
                why = "it overwrites an input that needs a gradient"
                raise Unchecked(why, CALL_FAILS, not expected.about.overwrites_graph)
            self.given = Run(is_remade=True)
            return self.compare(self.given, self.given)
        sides, is_apart = (found, expected), self.options.makes_own_inputs
        runs_backward = {any(v.label.role == "gradient for" for v in s.values) for s in sides}
        if is_apart and not self.options.is_of_builds and len(runs_backward) > 1:
            raise Unchecked("only one of the two runs a backward", UNLIKE)
        twins = Twins(found.about.inputs, expected.about.inputs)
        samples = [[values.sample(_SAMPLE) for values in side.values] for side in sides]
        judgement = self.judge.judge((own_run, their_run), found, expected)
        pairs = [pair for pair in judgement.pairs if pair.distance.compared]
        is_unvalued = (self.options.only_form or self.judge.random) and not self.outcomes
        own, theirs = (
            Sketch(
                sample,
                [one.input or 0 for one in side.about.labels if one.role == "update of"],
                twins.count_unshared(side, other),
                crcs_of(side) if is_unvalued else [],
            )
            for sample, side, other in zip(samples, sides, reversed(sides))
        )
        return Outcome(
            judgement.fault,
            judgement.is_of_precision,
            [pair.distance.largest for pair in pairs],
            [pair.distance.relative for pair in pairs],
            [pair.distance.relative for pair in pairs if not pair.is_excused],
            twins,
            own,
            theirs,
        )

    def _shared_inputs_set(self, run: Run) -> contextlib.AbstractContextManager[object]:
        """A variant may read the reference's input unseen, through an array or a CUDA graph."""
        if isinstance(self.reference, Subject) and not run.is_remade:
            return self.reference.inputs_set(run)
        return contextlib.nullcontext()


def crcs_of(side: Observation) -> list[int]:
    return [crc_of(values.flat) for values in side.values]
