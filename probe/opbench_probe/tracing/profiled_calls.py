"""Counts the operator calls in a profile as `Recorder` would have counted them.

A profile also lists the calls nested in each call. Only the outermost call that has a kernel of its
own is counted.
"""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any

import torch

from opbench_probe.tracing.literals import Unwritable, device_of
from opbench_probe.tracing.profiled_arguments import (
    arguments_of,
    full_name,
    lacks_an_argument,
    overloads_of,
    schema_of,
    unrecorded_texts,
)
from opbench_probe.tracing.profiles import Event, ProfiledTensor
from opbench_probe.tracing.recorder import NO_WORK, describe

_COMPILED = "Torch-Compiled Region"
_KERNELS = ("CPU", "CUDA", "CompositeExplicitAutograd")


class ProfiledCalls:
    def __init__(self, events: list[Event]) -> None:
        self.calls: Counter[tuple[str, str]] = Counter()  # These two counters are as in `Recorder`.
        self.unwritable: Counter[tuple[str, str]] = Counter()
        self.guesses: Counter[str] = Counter()
        # The dtype of the latest tensor of each shape. The key None stands for any shape.
        self._dtypes: dict[tuple[int, ...] | None, str] = {None: "float"}
        for event in events:
            self._visit(event)

    def _visit(self, event: Event) -> None:
        # Skip the calls that torch.compile makes on fake tensors while it compiles.
        if event.name.startswith(NO_WORK) or event.name.endswith("(dynamo_timed)"):
            return
        if event.name.startswith(_COMPILED):
            reason = "the trace has the operators that compiled code calls, but not its own kernels"
            self.unwritable["torch.compile", reason] += 1
        try:
            is_counted = event.may_be_an_operator and self._count(event)
        except Unwritable as error:
            is_counted = True
            self.unwritable[event.name, str(error)] += 1
        if not is_counted:
            for child in event.children:
                self._visit(child)

    def _count(self, event: Event) -> bool:
        """Count the event and return True, or return False if its children should be counted."""
        if not overloads_of(event.name):
            if event.name.startswith("aten::") and not event.children:
                raise Unwritable(f"torch {torch.__version__} has no such operator")
            if _is_a_custom_operator(event):
                raise Unwritable(
                    "this custom operator is not loaded: add its library to the target's `imports`"
                )
            return False
        if (schema := schema_of(event)) is None:
            if all(_only_calls_others(full_name(one)) for one in overloads_of(event.name)):
                return False
            raise Unwritable(
                f"this operator takes different arguments in torch {torch.__version__}"
            )
        name = full_name(schema)
        is_made_of_others = _only_calls_others(name) and not _fills_its_own_result(event)
        if is_made_of_others or _is_made_again_by_autocast(event, schema):
            return False
        if lacking := lacks_an_argument(schema, event):
            if "_foreach_" in name and _works_tensor_by_tensor(event):
                return False
            raise Unwritable(f"the profile did not record the argument `{lacking}`")
        self._add(schema, event)
        return True

    def _add(self, schema: Any, event: Event) -> None:
        inside = [*event.with_descendants()]
        if "copy" in event.name and any(one.crosses_devices for one in inside):
            raise Unwritable("the profile does not record the source of a copy between devices")
        device = next((one.device for one in inside if one.device), "cpu")
        self._dtypes |= {
            key: tensor.dtype
            for tensor in _typed_tensors([event])
            for key in (None, (*tensor.shape,))
            if tensor.dtype
        }
        arguments = arguments_of(schema, event, device, self._dtype_in_lists(inside))
        positional, keywords = describe(schema, *arguments)
        if device_of(positional, keywords) != "meta":
            self.calls[full_name(schema), repr((positional, keywords))] += 1
            self.guesses.update(f"{event.name}'s {n}" for n in unrecorded_texts(schema, event))

    def _dtype_in_lists(self, inside: list[Event]) -> str:
        """Guess the dtype of the tensors in a list argument, which a profile does not record.

        `inside` is the event and its descendants. Use a dtype from the nested calls, or else that
        of the latest tensor with the same shape, or else that of the latest tensor of any shape.
        """
        event, lists = inside[0], (v for v in inside[0].inputs or [] if isinstance(v, list))
        listed = [
            one for own in lists for one in own if isinstance(one, ProfiledTensor) and not one.dtype
        ]
        if not listed:
            return ""
        if inner := next((one.dtype for one in _typed_tensors(inside[1:]) if one.shape), None):
            return inner
        self.guesses[f"the dtype in {event.name}'s list"] += 1
        return self._dtypes.get((*listed[0].shape,), self._dtypes[None])


@functools.cache
def _only_calls_others(name: str) -> bool:
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    return has("CompositeImplicitAutograd") and not any(map(has, _KERNELS))


def _fills_its_own_result(event: Event) -> bool:
    """Say whether the event's only nested calls are allocations, so that it computes by itself.

    `max_pool1d` does that when no gradient is needed, although it is a composite operator.
    """
    return bool(event.children) and all(
        child.name.startswith("aten::empty") for child in event.children
    )


def _is_made_again_by_autocast(event: Event, schema: Any) -> bool:
    def dtypes(one: Event) -> list[str | None]:
        return [tensor.dtype for tensor in _typed_tensors([one]) if tensor.shape]

    again = (child for child in event.children if child.name == event.name)
    return any(schema_of(child) is schema and dtypes(child) != dtypes(event) for child in again)


def _is_a_custom_operator(event: Event) -> bool:
    """Say whether the event is a custom operator, and not one of torch's or autograd's events."""
    namespace, _, name = event.name.partition("::")
    return name.isidentifier() and namespace not in ("aten", "torch", "autograd")


def _works_tensor_by_tensor(event: Event) -> bool:
    return bool(event.children) and not event.device


def _typed_tensors(events: list[Event]) -> list[ProfiledTensor]:
    return [
        one for event in events for one in event.inputs or [] if isinstance(one, ProfiledTensor)
    ]
