"""Runs a call under torch's profiler, which also sees what happens within an operator."""

from __future__ import annotations

from itertools import accumulate
from typing import Any, NamedTuple

import torch

from opbench_probe.workload import Call


class Profile(NamedTuple):
    operators: list[str]  # ATen's, such as "add_": each call, and those that it makes in turn.
    peak_bytes: int  # What torch's allocator held on the device, beyond what it held before.
    allocations: list[int]  # The bytes of each.


def profiled(call: Call, device: str = "cpu") -> Profile:
    profiler: Any = torch.autograd.profiler.profile(profile_memory=True)
    with profiler:
        call()
    events, kind = profiler.kineto_results.events(), device.partition(":")[0].upper()
    names = [event.name() for event in events]
    changes = [
        event.nbytes()
        for event, name in zip(events, names)
        if name == "[memory]" and event.device_type().name == kind
    ]
    operators = [name.removeprefix("aten::") for name in names if name.startswith("aten::")]
    allocations = [change for change in changes if change > 0]
    return Profile(operators, max(accumulate(changes, initial=0)), allocations)
