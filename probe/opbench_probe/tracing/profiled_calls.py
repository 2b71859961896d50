"""Counts a profile's calls where the recorder would have met them: each once, at its kernel."""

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
from opbench_probe.tracing.profiles import Event, Shaped
from opbench_probe.tracing.recorder import NO_WORK, describe

_COMPILED = "Torch-Compiled Region"
_KERNELS = ("CPU", "CUDA", "CompositeExplicitAutograd")


class ProfiledCalls:
    def __init__(self, events: list[Event]) -> None:
        self.calls: Counter[tuple[str, str]] = Counter()  # These two are as in `Recorder`.
        self.unwritable: Counter[tuple[str, str]] = Counter()
        self.guesses: Counter[str] = Counter()
        self._dtypes: dict[tuple[int, ...] | None, str] = {None: "float"}  # The latest, by shape.
        for event in events:
            self._visit(event)

    def _visit(self, event: Event) -> None:
        # What torch.compile calls as it compiles, it calls on tensors with no values.
        if event.name.startswith(NO_WORK) or event.name.endswith("(dynamo_timed)"):
            return
        if event.name.startswith(_COMPILED):
            self.unwritable["torch.compile", "only the operators that its code calls are kept"] += 1
        try:
            is_counted = event.may_be_an_operator and self._count(event)
        except Unwritable as error:
            is_counted = True
            self.unwritable[event.name, str(error)] += 1
        for child in () if is_counted else event.children:
            self._visit(child)

    def _count(self, event: Event) -> bool:
        """Count the event, or return False if the calls inside it stand for it."""
        if not overloads_of(event.name):
            if event.name.startswith("aten::") and not event.children:
                raise Unwritable(f"torch {torch.__version__} has no such operator")
            if _is_a_custom_operator(event):
                raise Unwritable("it is a custom operator: name its library under `imports`")
            return False
        if (schema := schema_of(event)) is None:
            if all(_only_calls_others(full_name(one)) for one in overloads_of(event.name)):
                return False
            raise Unwritable(f"in torch {torch.__version__}, it takes other arguments")
        name = full_name(schema)
        is_made_of_others = _only_calls_others(name) and not _fills_its_own_result(event)
        if is_made_of_others or _is_made_again_by_autocast(event, schema):
            return False
        if lacking := lacks_an_argument(schema, event):
            if "_foreach_" in name and _works_tensor_by_tensor(event):
                return False
            raise Unwritable(f"the file lacks its argument {lacking}")
        self._add(schema, event)
        return True

    def _add(self, schema: Any, event: Event) -> None:
        inside = [*event.with_descendants()]
        if "copy" in event.name and any(one.crosses_devices for one in inside):
            raise Unwritable("it copies between devices, and the file does not say from which")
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
        """Take it from the calls inside, or else from the last tensor of that shape, or of any."""
        event, lists = inside[0], (v for v in inside[0].inputs or [] if isinstance(v, list))
        listed = [one for own in lists for one in own if isinstance(one, Shaped) and not one.dtype]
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
    """Without gradients, `max_pool1d` asks only for memory, and computes by itself."""
    return bool(event.children) and all(
        child.name.startswith("aten::empty") for child in event.children
    )


def _is_made_again_by_autocast(event: Event, schema: Any) -> bool:
    def dtypes(one: Event) -> list[str | None]:
        return [tensor.dtype for tensor in _typed_tensors([one]) if tensor.shape]

    again = (child for child in event.children if child.name == event.name)
    return any(schema_of(child) is schema and dtypes(child) != dtypes(event) for child in again)


def _is_a_custom_operator(event: Event) -> bool:
    """Autograd's own events have a `::` in their names too."""
    namespace, _, name = event.name.partition("::")
    return name.isidentifier() and namespace not in ("aten", "torch", "autograd")


def _works_tensor_by_tensor(event: Event) -> bool:
    return bool(event.children) and not event.device


def _typed_tensors(events: list[Event]) -> list[Shaped]:
    return [one for event in events for one in event.inputs or [] if isinstance(one, Shaped)]
