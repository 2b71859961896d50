"""Calls the checked side and the reference once each, and keeps the outcome of comparing them."""

from __future__ import annotations

import contextlib
import math
from typing import NamedTuple

from opbench_probe.checking.findings import CallFails, Unchecked
from opbench_probe.checking.instance import Observation
from opbench_probe.checking.judging import Judge, Options, Side
from opbench_probe.checking.matching import InputMatcher
from opbench_probe.checking.subject import Subject
from opbench_probe.checking.values import Values, crc_of
from opbench_probe.messages.checking import CALL_FAILS, UNLIKE, Run

# This many values of each result are kept, to see later whether the result has changed.
_SAMPLE = 1 << 12


class CallSummary(NamedTuple):
    """A small summary of one side's call, kept so that its full tensors can be freed."""

    samples: list[Values]
    written: list[int]  # The indices of the inputs that the call wrote to.
    unshared: int  # How many of the call's inputs the other side does not have.
    # Checksums of the results; only for the first call, if values are not compared.
    crcs: list[int]


class Outcome(NamedTuple):
    fault: str | None
    is_of_precision: bool
    largest: list[float]
    relative: list[float]
    unexcused: list[float]  # The relative errors that only a user's tolerance could allow.
    matcher: InputMatcher
    own: CallSummary
    theirs: CallSummary


class Comparer:
    def __init__(self, own: Subject, reference: Side, options: Options) -> None:
        self.own, self.reference, self.options = own, reference, options
        self.judge = Judge(own, reference, options)
        self.given = Run()  # Describes the call on the inputs that were timed.
        self.outcomes: list[Outcome] = []  # The outcomes that decide the verdict.

    @property
    def fault(self) -> str | None:
        return next((one.fault for one in self.outcomes if one.fault), None)

    @property
    def is_settled(self) -> bool:
        """Whether the output is already known to be wrong, so that further calls are pointless.

        After a mere error of precision the calls go on, to find the tolerance that would pass.
        """
        return any(
            one.fault and not (one.is_of_precision and all(map(math.isfinite, one.relative)))
            for one in self.outcomes
        )

    def count(self, outcome: Outcome, when: str = "") -> None:
        """Make the outcome count towards the verdict. `when` is put before its fault's message."""
        self.outcomes.append(outcome._replace(fault=outcome.fault and when + outcome.fault))
        self.judge.only_measures |= bool(outcome.fault)

    def observe(self, own_run: Run, their_run: Run) -> tuple[Observation, Observation]:
        """Call both sides, and return their observations or raise `CallFails`.

        The checked side goes first, so that it cannot find the reference's result in reused memory.
        """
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
        # A call that overwrites such an input lengthens the autograd graph each time, so only a
        # newly built benchmark has the graph that was timed.
        if found.about.overwrites_graph or expected.about.overwrites_graph:
            if not self.own.can_be_remade:
                why = "the call overwrites an input that needs a gradient"
                raise Unchecked(why, CALL_FAILS, not expected.about.overwrites_graph)
            self.given = Run(is_remade=True)
            return self.compare(self.given, self.given)
        sides, is_apart = (found, expected), self.options.makes_own_inputs
        runs_backward = {any(v.label.role == "gradient for" for v in s.values) for s in sides}
        if is_apart and not self.options.is_of_builds and len(runs_backward) > 1:
            raise Unchecked("only one of the variant and its reference runs a backward", UNLIKE)
        matcher = InputMatcher(found.about.inputs, expected.about.inputs)
        samples = [[values.sample(_SAMPLE) for values in side.values] for side in sides]
        judgement = self.judge.judge((own_run, their_run), found, expected)
        pairs = [pair for pair in judgement.pairs if pair.distance.compared]
        is_unvalued = (self.options.only_form or self.judge.random) and not self.outcomes
        own, theirs = (
            CallSummary(
                sample,
                [one.input or 0 for one in side.about.labels if one.role == "update of"],
                matcher.count_unshared(side, other),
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
            matcher,
            own,
            theirs,
        )

    def _shared_inputs_set(self, run: Run) -> contextlib.AbstractContextManager[object]:
        """Give the reference's inputs their values for `run` while the checked side is called.

        A variant may read those tensors in a way that cannot be seen, such as through a NumPy array
        or a CUDA graph.
        """
        if isinstance(self.reference, Subject) and not run.is_remade:
            return self.reference.inputs_set(run)
        return contextlib.nullcontext()


def crcs_of(side: Observation) -> list[int]:
    return [crc_of(values.flat) for values in side.values]
