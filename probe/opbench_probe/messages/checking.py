"""Messages for checking a case's outputs against a reference.

The candidate's probe runs the check. It may ask the baseline's probe for values, through the parent
process.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Union

from opbench_probe.messages.wire import Message, Reply, Request

SAME, DIFFERS, FORM_ONLY = "same", "differs", "same form"
OTHER_INPUTS, UNCHECKED = "other inputs", "unchecked"
# The reasons why a check could not be made. They are fixed texts, so they cannot contain a user's
# secret.
NO_NUMBERS, NO_MEMORY, NO_TIME = "no number to compare", "out of memory", "out of time"
# The variants of a script differ, but the script only timed them side by side and never claimed
# that they agree.
OTHER_WORK = "it computes something else"
CALL_FAILS, UNLIKE, INPUTS_DIFFER = "a call fails", "results of unlike kinds", "the inputs differ"

Change = Literal["scaled", "reversed", "raised"]


class _Checking(Request[Reply]):
    stage = "inspection"


class _BaselineRequest(_Checking[Reply]):
    is_masked = False  # The reply goes only to the candidate's probe, and is never shown.


@dataclass(frozen=True)
class Run(Message):
    """The inputs and conditions for one call during a check of outputs."""

    draw: int = 0  # Which set of random inputs to use. Set 0 is the one that was timed.
    is_remade: bool = False  # Call a new instance of the benchmark, not the one that was timed.
    seed: int = 0  # The seed for the random numbers that the call itself draws.
    changed: Sequence[int] = ()  # The numbers of the inputs that get other values.
    change: Change = "scaled"  # How those inputs are changed.
    nudge: int = 0  # If above 0, selects one way to move every float input by a rounding error.
    # "other filler" changes the bytes that fresh memory is filled with, and "marking" also fills
    # the results of `torch.empty`. "float64" widens the operands, and "on copies" only copies them.
    way: Literal["plain", "other filler", "marking", "float64", "on copies"] = "plain"


@dataclass(frozen=True)
class Input(Message):
    form: str  # The input's dtype and shape.
    sample: list[float]
    identity: str  # Equal only for the same tensor in the same process.
    size: int  # The number of elements, or 0 if the check must not change this input.
    is_float: bool
    is_weight: bool
    # A checksum of an input that is not floating-point. `sample` could miss a single element that
    # another build has rounded differently.
    crc: int | None = None
    # If this tensor is the `.grad` of an input, that input's number.
    gradient_of: int | None = None


@dataclass(frozen=True)
class Label(Message):
    """Describes one tensor that a call produced (an output, gradient or updated input).

    The tensor's values are sent separately.
    """

    role: Literal["output", "gradient for", "update of"]
    path: str  # Where the tensor is within the result, such as "[0].logits".
    input: int | None  # For a gradient or an update, the number of its input.
    form: str
    shape: list[int]
    dtype: str  # The dtype in which the values are held.
    precision: str  # The dtype whose precision decides how large an error is allowed.
    floor: float  # An error that is always allowed.
    needs_gradient: bool = False
    is_ordered: bool = True  # The path to the tensor leads only through lists and tuples.
    is_private: bool = False  # The path leads through an object's attributes, which may be private.
    is_changed: bool = True  # False if the call overwrote the input with the same values.
    is_returned: bool = False  # The updated input is an output too.


@dataclass(frozen=True)
class Observed(Message):
    inputs: list[Input]
    labels: list[Label]
    result_type: str
    is_random: bool
    uses_tf32: bool = False
    overwrites_graph: bool = False  # The forward pass wrote to an input that needs a gradient.
    crcs: Sequence[int] = ()  # A checksum for each label, if the values are in another process.


@dataclass(frozen=True)
class Observe(_BaselineRequest[Observed]):
    run: Run


@dataclass(frozen=True)
class FetchValues(_BaselineRequest[str]):
    """Ask for a slice of one tensor of the last `Observe` request. The reply is in Base64."""

    label: int
    start: int
    stop: int


@dataclass(frozen=True)
class TimeRepeats(_BaselineRequest[float]):
    """Ask how many times faster a call is if the given input is unchanged since the last call.

    A large factor suggests that the call caches its result.
    """

    input: int


@dataclass(frozen=True)
class Agreement(Message):
    output_check: str
    words: str | None = None  # How the outputs differ, or what could not be checked and why.
    largest_error: float | None = None
    relative_error: float | None = None  # The norm of the error divided by that of the reference.
    tolerance: float | None = None  # The tolerance that the user gave.
    passing_tolerance: float | None = None  # A tolerance under which this wrong result would pass.
    cause: str | None = None  # Why the check could not be made.
    # The candidate is unchecked, although the reference could be checked.
    is_own_fault: bool = False


Step = Union[Agreement, Request[Any]]  # The check's result, or a question for the baseline's probe.


@dataclass(frozen=True)
class CheckVariant(_Checking[Union[Agreement, None]]):
    """Check the outputs of the case in `slot` against a reference in the same probe.

    The reply is None if the case is itself the reference, or if the reference is not available.
    """

    slot: int
    reference: str | None  # The name of the reference variant; by default the first variant.
    tolerance: float | None


@dataclass(frozen=True)
class CheckBuild(_Checking[Step]):
    tolerance: float | None
    looks_faster: bool
    reference: str | None = None  # The variant that the other probe holds, if it holds a variant.


@dataclass(frozen=True)
class Relayed(_Checking[Step]):
    """Carries the baseline's answer to the candidate's probe, or the reason why there is none."""

    reply: Any = None
    failure: str | None = None
    cause: str = CALL_FAILS
