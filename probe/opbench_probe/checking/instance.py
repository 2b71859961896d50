"""Calls a benchmark, captures its outputs, gradients and in-place writes, and undoes the call."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import torch

from opbench_probe.checking.poison import FILLER, MARKER, fresh_memory, marking_what_is_empty
from opbench_probe.checking.values import Values, crc_of, numbers_of, outputs_of, scaled
from opbench_probe.messages.checking import Input, Observed, Run
from opbench_probe.resetting.restoring import have_equal_values, snapshots_of, version_of
from opbench_probe.runtime.results import result_tensors
from opbench_probe.runtime.seeding import generator_states, seed_all
from opbench_probe.runtime.tensors import describe_inputs, tensors_in
from opbench_probe.runtime.workload import Call
from opbench_probe.workloads.backward import find_backward, weights_for

_SAMPLE = 32  # About this many values are sampled from an input, to recognise it by.
_LARGEST_WITH_A_CRC = 1 << 24  # In elements.
T = TypeVar("T")


class Observation(NamedTuple):
    about: Observed
    values: list[Values]
    # Returns an input's values from before the call. It is None if another process made the call.
    given: Callable[[int], Values] | None = None

    def like(self, values: Values) -> Values | None:
        """Find this observation's counterpart of `values`, which come from another call.

        Both calls must be of the same side.
        """
        return next((own for own in self.values if own.key == values.key), None)


class Instance:
    def __init__(
        self, forwards: tuple[Call, Call], held: list[torch.Tensor], device: str, reset: Call
    ) -> None:
        """Take a snapshot of the input tensors, `held`.

        `forwards` holds the call as it was timed, which may be compiled, and the same call in eager
        mode. `reset` undoes the effects of a call.
        """
        self._forwards, self._held, self._device, self._reset = forwards, held, device, reset
        reset()
        self._grads = [(tensor, tensor.grad) for tensor in held if tensor.is_leaf]
        self.roots = tensors_in([[t if t._base is None else t._base for t in held], self._grads])
        self.roots = [root for root in self.roots if root._base is None]
        self._snapshots = {id(one.tensor): one for one in snapshots_of(self.roots)}
        self._inputs = tensors_in([self.roots, held])
        self.described = [self._describe(tensor) for tensor in self._inputs]

    def values_of(self, number: int) -> torch.Tensor:
        snapshot = self._snapshots.get(id(self._inputs[number]))
        return snapshot.copy if snapshot else self._inputs[number].detach()

    def observe(self, run: Run, new: Mapping[int, torch.Tensor], is_backward: bool) -> Observation:
        """Make one call as `run` describes, and return its outputs, writes and gradients.

        `new` maps the indices of some inputs to the values that they are to have for this call.
        """
        with self.inputs_set(new) as touched:
            seed_all(str(run.seed), self._device != "cpu")
            states, nodes = generator_states(self._device), [t.grad_fn for t in self._held]
            versions = [*map(version_of, self.roots)]
            filler = MARKER if run.way in ("marking", "other filler") else FILLER
            with self._noting_backward() as reached, fresh_memory(filler, self._device):
                result, stand_in = self._call(run)
            is_random = generator_states(self._device) != states
            values, inputs = [*outputs_of(result)], [*self._inputs]
            returned = {id(t if t._base is None else t._base) for t in result_tensors(result)}
            accumulated = [grad for leaf, grad in self._grads if id(leaf) in reached]
            for number, (root, version) in enumerate(zip(self.roots, versions)):
                before, after = new.get(number, self.values_of(number)), stand_in(root)
                is_changed = self._has_changed(after, before)
                if is_changed or version_of(root) != version:
                    touched.add(number)
                    if not any(root is grad for grad in accumulated):
                        how = {"is_changed": is_changed, "is_returned": id(after) in returned}
                        values.append(Values.of(after, "update of", number, **how))
            gradients = [(t, t.grad) for t, _ in self._grads if id(t) in reached]
            has_grown = any(t.grad_fn is not n for t, n in zip(self._held, nodes))
            is_spoilt = is_backward and has_grown and not run.is_remade
            if is_backward and not is_spoilt:
                with fresh_memory(filler, self._device):
                    kept = [t for t, node in zip(self._held, nodes) if t.grad_fn is node]
                    gradients = _gradients(kept, result)
            for tensor, gradient in gradients:
                inputs = tensors_in([inputs, tensor])
                number = next(n for n, one in enumerate(inputs) if one is tensor)
                if gradient is not None:
                    values.append(Values.of(gradient, "gradient for", number))
        described = [*self.described, *map(self._describe, inputs[len(self.described) :])]
        labels = [one.label for one in values]
        about = Observed(described, labels, type(result).__name__, is_random)

        def given(number: int) -> Values:
            return Values.of(new.get(number, self.values_of(number)), "update of", number)

        return Observation(replace(about, overwrites_graph=is_spoilt), values, given)

    def after_a_change(self, number: int, factor: float, watch: Callable[[Call], T]) -> T:
        """Return `watch(call)`, run while input `number` is multiplied by `factor`."""
        with self.inputs_set({number: scaled(self.values_of(number), factor)}) as touched:
            touched.update(range(len(self.roots)))
            return watch(self._forwards[0])

    def _call(self, run: Run) -> tuple[object, Callable[[torch.Tensor], torch.Tensor]]:
        """Make the call. Return its result, and a function from an input to the tensor written.

        The tensor that received the writes is the input itself, unless the call ran on copies.
        """
        if run.way in ("float64", "on copies"):
            from opbench_probe.checking.widening import Widening  # Torch 1 has no such mode.

            with _uncompiled(), Widening(only_copies=run.way == "on copies") as mode:
                return self._forwards[1](), mode.copy_of
        if run.way == "marking":
            with _uncompiled(), marking_what_is_empty():
                return self._forwards[1](), lambda tensor: tensor
        return self._forwards[0](), lambda tensor: tensor

    @contextlib.contextmanager
    def inputs_set(self, new: Mapping[int, torch.Tensor]) -> Iterator[set[int]]:
        """Within the block, give some inputs the values in `new`, by index.

        Yield the set of the inputs to restore afterwards. The caller may add indices to it.
        """
        self._reset()
        touched = {*new}
        try:
            for number, values in new.items():
                # Writing through `.data` keeps the version counter, so that a variant which caches
                # its result by version is caught.
                self.roots[number].data.copy_(values)
            torch.clear_autocast_cache()  # Autocast would keep using its casts of the old weights.
            yield touched
        except BaseException:
            touched.update(range(len(self.roots)))
            raise
        finally:
            snapshots = (self._snapshots.get(id(self.roots[number])) for number in touched)
            for step in [step for one in snapshots if one for step in one.undo()]:
                step()
            for leaf, grad in self._grads:
                if leaf.is_leaf and leaf.grad is not grad:
                    leaf.grad = grad
            torch.clear_autocast_cache()
            self._reset()

    @contextlib.contextmanager
    def _noting_backward(self) -> Iterator[set[int]]:
        """Yield a set that collects the `id()` of each leaf that a backward in the block reaches.

        Such a leaf's `.grad` is cleared first, so that it does not add to an earlier gradient.
        """
        reached: set[int] = set()

        def note(leaf: torch.Tensor, _: object) -> None:
            if id(leaf) not in reached:
                reached.add(id(leaf))
                leaf.grad = None

        with contextlib.ExitStack() as stack:
            for leaf in (leaf for leaf, _ in self._grads if leaf.requires_grad):
                hook = leaf.register_hook(functools.partial(note, leaf))
                stack.callback(hook.remove)
            yield reached

    def _has_changed(self, after: torch.Tensor, before: torch.Tensor) -> bool:
        if not _is_dense(after):
            return False
        return after.shape != before.shape or not have_equal_values(after.detach(), before)

    def _describe(self, tensor: torch.Tensor) -> Input:
        numbers = numbers_of(tensor)
        in_a_row = max(2, round(_SAMPLE ** (1 / max(1, numbers.dim()))))
        steps = tuple(slice(None, None, max(1, size // in_a_row)) for size in numbers.shape)
        sample = numbers[steps].cpu().flatten()[: 2 * _SAMPLE].double().tolist()
        can_change = id(tensor) in self._snapshots and _is_dense(tensor)
        can_change = can_change and (0 not in tensor.stride() or tensor.numel() < 2)
        # Leave these inputs unchanged: a backward within the call reads the tensors that an earlier
        # forward saved, and each variant may save different ones.
        is_saved = tensor.requires_grad and any(t.grad_fn for t in self.roots)
        is_float = tensor.is_floating_point() or tensor.is_complex()
        has_a_crc = not is_float and numbers.numel() <= _LARGEST_WITH_A_CRC
        leaf = next((leaf for leaf, grad in self._grads if grad is tensor), None)
        return Input(
            describe_inputs([tensor]),
            sample,
            identity=f"{os.getpid()} {id(tensor)}",
            size=tensor.numel() if can_change and not is_saved else 0,
            is_float=is_float,
            is_weight=isinstance(tensor, torch.nn.Parameter),
            crc=crc_of(Values.of(tensor, "output").flat) if has_a_crc else None,
            gradient_of=next((n for n, one in enumerate(self._inputs) if one is leaf), None),
        )


def _gradients(held: list[torch.Tensor], result: object) -> list[tuple[torch.Tensor, Any]]:
    if not (backward := find_backward(held, lambda: result, [])):
        return []
    for seed in backward.seeds:
        if _is_dense(seed):
            seed.copy_(weights_for(seed.numel()).view(seed.shape))
    found: Any = backward.call()()
    order = {id(tensor): number for number, tensor in enumerate(held)}
    return sorted(zip(backward.inputs, found), key=lambda pair: order.get(id(pair[0]), len(order)))


def _is_dense(tensor: torch.Tensor) -> bool:
    is_special = tensor.is_quantized or tensor.is_meta or getattr(tensor, "is_nested", False)
    return tensor.layout == torch.strided and not is_special


def _uncompiled() -> Any:
    """Make code that the benchmark passed to `torch.compile` run eagerly within the block.

    Under a function mode or dispatch mode, such code would otherwise be compiled again.
    """
    set_stance = getattr(getattr(torch, "compiler", None), "set_stance", None)
    if set_stance and "torch._dynamo" in sys.modules:
        return set_stance("force_eager")
    return contextlib.nullcontext()
