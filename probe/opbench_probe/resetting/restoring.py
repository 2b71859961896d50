"""Detects what a call changes and restores it, so that every call does the same work.

Each tensor is restored in place from one saved copy. That limits memory to twice the inputs' size,
keeps views and aliases intact, and leaves the data as warm in the cache as for any other operator.

Some state is not restored: what only the first call sets up, counters, a list that is emptied now
and then, and what a library accumulates in its globals. Restoring those would hide a periodic pause
or a leak.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import torch

from opbench_probe.resetting.state import ABSENT, Holder, State
from opbench_probe.runtime.workload import Call

# Larger parameters are not copied. A call seldom writes to a layer's weight, and one of the short
# cases in PyTorch's suite has a weight of 8 GB.
_LARGEST_PARAMETER = 1 << 28  # In elements.
# For how many calls and seconds a growing list is watched, to see whether a call empties it. The
# timing would miss a longer cycle anyway.
_LONGEST_CYCLE, _LONGEST_WAIT_S = 72, 0.25
Entries = dict[Any, Any]


class Restoring(NamedTuple):
    restore: Call | None = None  # Undoes one call. None if a call changes nothing.
    rewind: Call | None = None  # Resets counters to their values after the first call.


def find_restore(benchmark: object, forward: Call) -> Restoring:
    """Call `forward` to see what it changes, and return the functions that undo the changes.

    If the first call replaces or adds a tensor, `forward` is called again, to tell one-time setup
    from changes that every call makes.
    """
    initial = State(benchmark)
    snapshots = snapshots_of(initial.tensors.values())
    forward()
    steps = {snapshot: snapshot.undo() for snapshot in snapshots}
    settled, rebinding = State(benchmark), list[Call]()
    replaced = _rebinding(initial, initial)
    if replaced or settled.tensors.keys() != initial.tensors.keys():
        _run(step for own in steps.values() for step in own)
        made = [tensor for key, tensor in settled.tensors.items() if key not in initial.tensors]
        snapshots = [*(snapshot for snapshot in steps if not steps[snapshot]), *snapshots_of(made)]
        try:
            forward()
        except Exception:
            # `forward` fails on the state that it left, so every call must start from the initial
            # state.
            rebinding = replaced
        else:
            steps.update((snapshot, snapshot.undo()) for snapshot in snapshots)
            undo = [step for own in steps.values() for step in own]
            rebinding = _rebinding(initial, settled, _flushed_containers(settled, forward, undo))
    every = [*(step for own in steps.values() for step in own), *rebinding]
    numbers = [
        (holder, {key: value for key, value in entries.items() if type(value) in (int, float)})
        for holder, entries in settled.entries.values()
    ]
    restore = functools.partial(_run, every) if every else None
    return Restoring(restore, functools.partial(_rewind, [pair for pair in numbers if pair[1]]))


def has_other_tensors(before: State) -> bool:
    """Say whether a tensor has been replaced or added since the snapshot `before` was taken."""
    return bool(_rebinding(before, before))


def _rebinding(initial: State, before: State, left: Container[object] = ()) -> list[Call]:
    """Return the steps that undo each replacement or addition of a tensor since `before`.

    `initial` is the state before the first call. Containers whose keys are in `left` are skipped.
    """
    steps: list[Call] = []
    for key, (holder, entries) in before.entries.items():
        first = initial.entries[key][1] if key in initial.entries else {}
        if key not in left and (undone := _to_put_back(holder, first, entries)):
            steps.append(functools.partial(holder.write, undone))
    return steps


def _flushed_containers(before: State, forward: Call, undo: list[Call]) -> set[object]:
    """Return the keys of the containers that grew since `before`, but shrink in a later call."""
    holders = {key: holder for key, (holder, _) in before.entries.items() if not holder.of_library}
    sizes = {key: len(holder.read()) for key, holder in holders.items()}
    growing = {key for key, size in sizes.items() if size > len(before.entries[key][1])}
    emptied, deadline = set[object](), time.monotonic() + _LONGEST_WAIT_S
    for _ in range(_LONGEST_CYCLE):
        if growing == emptied or time.monotonic() > deadline:
            break
        _run([*undo, forward])
        earlier, sizes = sizes, {key: len(holders[key].read()) for key in growing}
        emptied |= {key for key in growing if sizes[key] < earlier[key]}
    return emptied


def in_turn(*steps: Call | None) -> Call:
    return functools.partial(_run, [step for step in steps if step])


def _run(steps: Iterable[Call]) -> None:
    for step in steps:
        step()


def _rewind(numbers: list[tuple[Holder, Entries]]) -> None:
    for holder, entries in numbers:
        if not holder.of_library:
            now = holder.read()
            holder.write({key: was for key, was in entries.items() if now.get(key, was) != was})


def _to_put_back(holder: Holder, first: Entries, second: Entries) -> Entries:
    """Return the entries to write back into a container, to undo a call's changes to tensors.

    `first` has the container's entries before the first call, and `second` before the second.
    """
    now = holder.read()
    changed = [key for key in {**second, **now} if second.get(key) is not now.get(key)]
    shapes = {key: (_tensor_sizes(second.get(key)), _tensor_sizes(now.get(key))) for key in changed}
    keys = [key for key in changed if any(shapes[key])]
    if holder.of_library:
        keys = [key for key in keys if key in second]
    elif any(before != after for before, after in shapes.values()):
        keys = changed  # A tensor changed size, so a counter next to it may be its length.
    if holder.is_sequence or len(keys) > sum(any(pair) for pair in shapes.values()):
        first = {}  # These entries depend on each other, so take them all from `second`.
    return {
        key: first[key] if _tensor_sizes(first.get(key)) else second.get(key, ABSENT)
        for key in keys
    }


def _tensor_sizes(value: object) -> list[int]:
    return [tensor.numel() for tensor in State(value).tensors.values()]


def snapshots_of(tensors: Iterable[torch.Tensor]) -> list[Snapshot]:
    return [Snapshot(tensor) for tensor in tensors if _affordable(tensor)]


def _affordable(tensor: torch.Tensor) -> bool:
    return not isinstance(tensor, torch.nn.Parameter) or tensor.numel() <= _LARGEST_PARAMETER


class Snapshot:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self.dense = tensor.layout == torch.strided and not getattr(tensor, "is_nested", False)
        self.version = version_of(tensor)
        self.is_plain = not tensor.requires_grad and tensor._base is None
        # `.data` shares the memory but not the version counter, so autograd sees no write.
        self.view = tensor.data
        self.copy = self.view.clone()

    def has_its_values(self) -> bool:
        return not self.dense or have_equal_values(self.tensor.data, self.copy)

    def undo(self) -> list[Call]:
        steps = [step] if (step := self._undo_values()) else []
        # After an in-place operation with an operand that needs a gradient, the tensor joins the
        # graph, which would grow with every call.
        if self.is_plain and self.tensor.requires_grad:
            steps.append(self.tensor.detach_)
        return steps

    def _undo_values(self) -> Call | None:
        tensor, view = self.tensor, self.view
        if not self.dense:  # Sparse and nested tensors cannot be compared, so use the version.
            written = version_of(tensor) != self.version
            return functools.partial(tensor.copy_, self.copy) if written else None
        overwritten = not have_equal_values(view, self.copy)
        if (tensor.shape, tensor.stride()) != (view.shape, view.stride()):
            # A resized `out=` tensor keeps its new size, or every call would resize it again. A
            # change of view alone, as by `t_`, is undone.
            resized = overwritten or tensor.numel() != view.numel()
            return None if resized else functools.partial(setattr, tensor, "data", view)
        expanded = any(size > 1 and step == 0 for size, step in zip(view.shape, view.stride()))
        # Check both values and version. Batch norm changes its statistics without a new version,
        # and `abs_` may raise the version without changing a value.
        if not expanded and (overwritten or version_of(tensor) != self.version):
            return functools.partial(view.copy_, self.copy)
        return None


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def have_equal_values(a: torch.Tensor, b: torch.Tensor) -> bool:
    try:
        return torch.equal(a, b) or bool(((a == b) | ((a != a) & (b != b))).all())
    except RuntimeError:  # Packed dtypes cannot be compared, so only the version counts.
        return True
