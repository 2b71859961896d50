"""Notices what a call changes, and puts it back, so that every call does the same work.

Tensors are restored in place from one copy each. That caps the memory at twice the inputs', keeps
views and aliases intact, and leaves the data as warm in the cache as any other operator's.

What only the first call sets up stays. So do counters, a list that is flushed now and then, and
what a library piles up in its globals: putting those back would hide a pause or a leak.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import torch

from opbench_probe.resetting.state import ABSENT, Holder, State
from opbench_probe.runtime.workload import Call

# A layer's weight is seldom written, and one of PyTorch's short cases has one of 8 GB.
_LARGEST_PARAMETER = 1 << 28  # In elements.
_LONGEST_CYCLE, _LONGEST_WAIT_S = 72, 0.25  # In calls. A longer one would go unseen all the same.
Entries = dict[Any, Any]


class Restoring(NamedTuple):
    restore: Call | None = None  # Undoes a call. None if it changes nothing.
    rewind: Call | None = None  # Sets the counters back too, to where the first call left them.


def find_restore(benchmark: object, forward: Call) -> Restoring:
    """Call `forward`, and again if it has replaced or added a tensor."""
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
        except Exception:  # It cannot run on its own result, so each call starts as the first did.
            rebinding = replaced
        else:
            steps.update((snapshot, snapshot.undo()) for snapshot in snapshots)
            undo = [step for own in steps.values() for step in own]
            rebinding = _rebinding(initial, settled, _emptied_in_time(settled, forward, undo))
    every = [*(step for own in steps.values() for step in own), *rebinding]
    numbers = [
        (holder, {key: value for key, value in entries.items() if type(value) in (int, float)})
        for holder, entries in settled.entries.values()
    ]
    restore = functools.partial(_run, every) if every else None
    return Restoring(restore, functools.partial(_rewind, [pair for pair in numbers if pair[1]]))


def has_other_tensors(before: State) -> bool:
    """Say whether a tensor has been replaced or added since then."""
    return bool(_rebinding(before, before))


def _rebinding(initial: State, before: State, left: Container[object] = ()) -> list[Call]:
    """Return the steps that undo what has been replaced or added since `before`."""
    steps: list[Call] = []
    for key, (holder, entries) in before.entries.items():
        first = initial.entries[key][1] if key in initial.entries else {}
        if key not in left and (undone := _to_put_back(holder, first, entries)):
            steps.append(functools.partial(holder.write, undone))
    return steps


def _emptied_in_time(before: State, forward: Call, undo: list[Call]) -> set[object]:
    """Find the lists and dicts that have grown, but that a later call flushes. Those are left."""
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
    """Choose the entries to restore, from those before the first call and before the second."""
    now = holder.read()
    changed = [key for key in {**second, **now} if second.get(key) is not now.get(key)]
    shapes = {key: (_shapes(second.get(key)), _shapes(now.get(key))) for key in changed}
    keys = [key for key in changed if any(shapes[key])]
    if holder.of_library:
        keys = [key for key in keys if key in second]
    elif any(before != after for before, after in shapes.values()):
        keys = changed  # Beside a tensor that grows, a counter is its length.
    if holder.is_sequence or len(keys) > sum(any(pair) for pair in shapes.values()):
        first = {}  # The entries belong together, and so must come from one moment.
    return {key: first[key] if _shapes(first.get(key)) else second.get(key, ABSENT) for key in keys}


def _shapes(value: object) -> list[int]:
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
        # Written with an operand that needs a gradient, a tensor would gather an ever longer graph.
        if self.is_plain and self.tensor.requires_grad:
            steps.append(self.tensor.detach_)
        return steps

    def _undo_values(self) -> Call | None:
        tensor, view = self.tensor, self.view
        if not self.dense:  # Such tensors cannot be compared, but do count their writes.
            written = version_of(tensor) != self.version
            return functools.partial(tensor.copy_, self.copy) if written else None
        overwritten = not have_equal_values(view, self.copy)
        if (tensor.shape, tensor.stride()) != (view.shape, view.stride()):
            # A resized `out=` stays so, or every call would resize it. `t_` moves no value.
            resized = overwritten or tensor.numel() != view.numel()
            return None if resized else functools.partial(setattr, tensor, "data", view)
        expanded = any(size > 1 and step == 0 for size, step in zip(view.shape, view.stride()))
        # Batch norm's statistics change with no new version, and `abs_` the other way round.
        if not expanded and (overwritten or version_of(tensor) != self.version):
            return functools.partial(view.copy_, self.copy)
        return None


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def have_equal_values(a: torch.Tensor, b: torch.Tensor) -> bool:
    try:
        return torch.equal(a, b) or bool(((a == b) | ((a != a) & (b != b))).all())
    except RuntimeError:  # Packed dtypes have no comparison; their version must do.
        return True
