"""The check of outputs. The candidate's probe makes it, and may question the baseline's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Union

from opbench_probe.messages.wire import Message, Reply, Request

SAME, DIFFERS, FORM_ONLY = "same", "differs", "same form"
OTHER_INPUTS, UNCHECKED = "other inputs", "unchecked"
# Why a check could not be made, in words that hold nothing of the user's.
NO_NUMBERS, NO_MEMORY, NO_TIME = "no number to compare", "out of memory", "out of time"
OTHER_WORK = "it computes something else"  # A script has only set the two side by side.
CALL_FAILS, UNLIKE, INPUTS_DIFFER = "a call fails", "results of unlike kinds", "the inputs differ"

Change = Literal["scaled", "reversed", "raised"]


class _Checking(Request[Reply]):
    stage = "inspection"


class _OfTheBaseline(_Checking[Reply]):
    is_masked = False  # The reply goes only to the other probe.


@dataclass(frozen=True)
class Run(Message):
    """How one call is to be made."""

    draw: int = 0  # Of the inputs. Those of 0 were timed.
    is_remade: bool = False  # The call is that of a new instance, and not the one that was timed.
    seed: int = 0  # Of the call's own random numbers.
    changed: Sequence[int] = ()  # The inputs that get other values,
    change: Change = "scaled"  # and how.
    nudge: int = 0  # From 1 up, one way to move every input by a rounding error.
    way: Literal["plain", "other filler", "marking", "float64", "on copies"] = "plain"


@dataclass(frozen=True)
class Input(Message):
    form: str  # Its dtype and shape.
    sample: list[float]
    identity: str  # The same for one tensor in one process.
    size: int  # Its values, or 0 if they are not to be changed.
    is_float: bool
    is_weight: bool
    crc: int | None = None  # Of integers, which another build may round the other way anywhere.
    gradient_of: int | None = None  # The number of the input whose `.grad` it is.


@dataclass(frozen=True)
class Label(Message):
    """What a call has left behind, less its values."""

    role: Literal["output", "gradient for", "update of"]
    path: str  # Within the result.
    input: int | None  # Whose gradient or update it is.
    form: str
    shape: list[int]
    dtype: str  # In which its values are held,
    precision: str  # and the one by which they are judged.
    floor: float  # An error that is always allowed.
    needs_gradient: bool = False
    is_ordered: bool = True  # See `Leaf`.
    is_private: bool = False
    is_changed: bool = True  # An update may write the values that were there.
    is_returned: bool = False  # The updated input is an output too.


@dataclass(frozen=True)
class Observed(Message):
    inputs: list[Input]
    labels: list[Label]
    result_type: str
    is_random: bool
    uses_tf32: bool = False
    overwrites_graph: bool = False  # Its forward wrote to an input that needs a gradient.
    crcs: Sequence[int] = ()  # Of each label's values, if they lie in another process.


@dataclass(frozen=True)
class Observe(_OfTheBaseline[Observed]):
    run: Run


@dataclass(frozen=True)
class FetchValues(_OfTheBaseline[str]):
    """The reply is a piece of the values that were last observed, in Base64."""

    label: int
    start: int
    stop: int


@dataclass(frozen=True)
class TimeRepeats(_OfTheBaseline[float]):
    """The reply is how much faster a call is if that input has not changed since the last."""

    input: int


@dataclass(frozen=True)
class Agreement(Message):
    output_check: str
    words: str | None = None  # How they differ, or what could not be checked and why.
    largest_error: float | None = None
    relative_error: float | None = None  # The error's norm over the reference's.
    tolerance: float | None = None  # The one that was stated.
    passing_tolerance: float | None = None  # One under which a wrong result would agree.
    cause: str | None = None  # Why it could not be made.
    is_own_fault: bool = False  # It is unchecked, though the reference could be checked.


Step = Union[Agreement, Request[Any]]  # The answer, or a question for the baseline's probe.


@dataclass(frozen=True)
class CheckVariant(_Checking[Union[Agreement, None]]):
    """There is no reply if the case is itself the reference, or cannot reach it."""

    slot: int
    reference: str | None  # The name of that variant; by default the first.
    tolerance: float | None


@dataclass(frozen=True)
class CheckBuild(_Checking[Step]):
    tolerance: float | None
    looks_faster: bool
    reference: str | None = None  # The name of the other probe's variant, if it holds one.


@dataclass(frozen=True)
class Relayed(_Checking[Step]):
    """The baseline's reply to a question, or why there is none."""

    reply: Any = None
    failure: str | None = None
    cause: str = CALL_FAILS
