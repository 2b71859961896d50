"""Saves and restores the tensors, containers and generators that the ranked callables can reach."""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from opbench_probe.resetting.restoring import Snapshot, snapshots_of
from opbench_probe.resetting.state import ABSENT, Holder, State
from opbench_probe.runtime.tensors import tensors_in
from opbench_probe.workloads.backward import leaves_behind


class CallersState:
    def __init__(self, root: object) -> None:
        found = State(root, _sets_itself_up)
        self._state = State([root, leaves_behind(found.tensors.values())], _sets_itself_up)
        bases = [t._base for t in self._state.tensors.values() if t._base is not None and t.grad_fn]
        self._tensors = tensors_in([*self._state.tensors.values(), *bases])
        self._nodes = [(tensor, tensor.grad_fn) for tensor in self._tensors if _is_computed(tensor)]

    @property
    def has_a_changed_graph(self) -> bool:
        return any(tensor.grad_fn is not node for tensor, node in self._nodes)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        with ExitStack() as stack:  # The callbacks run in reverse order.
            keeping_version = getattr(torch.autograd, "_unsafe_preserve_version_counter", None)
            for tensor in self._tensors:
                if keeping_version and not tensor.is_inference():
                    stack.enter_context(keeping_version(tensor))
                if tensor.is_leaf:
                    stack.callback(_put_gradient_back, tensor, tensor.grad)
            for snapshot in snapshots_of(self._tensors):
                stack.callback(_put_values_back, snapshot)
            with torch.inference_mode(False), torch.enable_grad():
                for tensor, node in self._nodes:
                    stack.callback(_put_graph_back, tensor, node, tensor.clone())
            for holder, entries in self._state.entries.values():
                if not holder.of_library:
                    stack.callback(_put_entries_back, holder, entries)
            for put_back in _steps_for_arrays_and_generators(self._state):
                stack.callback(put_back)
            yield


def _sets_itself_up(value: object) -> bool:
    """Say whether the value is a lazy module or one of Triton's objects, such as an autotuner.

    These initialise themselves on their first call. They are not restored, because undoing only
    part of that would break them.
    """
    is_lazy = issubclass(type(value), torch.nn.modules.lazy.LazyModuleMixin)
    return is_lazy or str(type(value).__module__).partition(".")[0] == "triton"


def _is_computed(tensor: torch.Tensor) -> bool:
    """Say whether the tensor has a `grad_fn` and is not a view.

    Views are left out because any write replaces their `grad_fn`. Their base is watched instead.
    """
    return tensor._base is None and tensor.grad_fn is not None


def _put_gradient_back(tensor: torch.Tensor, gradient: torch.Tensor | None) -> None:
    if tensor.is_leaf and tensor.grad is not gradient:
        tensor.grad = gradient


def _put_values_back(snapshot: Snapshot) -> None:
    with torch.inference_mode(snapshot.tensor.is_inference()), torch.no_grad():
        if snapshot.dense and snapshot.tensor.shape != snapshot.view.shape:
            snapshot.tensor.data = snapshot.view
        for step in snapshot.undo():
            step()


def _put_graph_back(tensor: torch.Tensor, node: object, copy: torch.Tensor) -> None:
    """If the tensor's `grad_fn` is no longer `node`, reconnect it to its original graph.

    `copy` is a clone from before the change, through which the gradient then flows.
    """
    if tensor.grad_fn is not node:
        with torch.enable_grad():
            tensor.detach_().copy_(copy)


def _put_entries_back(holder: Holder, before: dict[Any, Any]) -> None:
    now = holder.read()
    changed = {key: before.get(key, ABSENT) for key in {**before, **now}}
    changed = {key: was for key, was in changed.items() if now.get(key, ABSENT) is not was}
    if holder.names is not None:
        # Of a module's globals, restore only numbers and tensors. A flag may record that an
        # extension has been loaded, and must stay set.
        changed = {key: was for key, was in changed.items() if _is_data([was, now.get(key)])}
    if changed:
        holder.write(changed)


def _is_data(values: list[object]) -> bool:
    return any(type(value) in (int, float) or torch.is_tensor(value) for value in values)


def _steps_for_arrays_and_generators(state: State) -> Iterator[Callable[[], object]]:
    for own in state.objects_of(torch.Generator):
        yield functools.partial(own.set_state, own.get_state())
    for own in state.objects_of(random.Random):
        yield functools.partial(own.setstate, own.getstate())
    if numpy := sys.modules.get("numpy"):
        for own in state.objects_of(numpy.random.RandomState):
            yield functools.partial(own.set_state, own.get_state(legacy=False))
        for own in state.objects_of(numpy.random.Generator):
            yield functools.partial(setattr, own.bit_generator, "state", own.bit_generator.state)
        for array in state.objects_of(numpy.ndarray):
            if array.flags.writeable:
                yield functools.partial(numpy.copyto, array, array.copy())
