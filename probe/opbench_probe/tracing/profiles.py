"""Reads a Chrome trace or an execution trace from torch's profiler into trees of events.

No torch is imported here.
"""

from __future__ import annotations

import gzip
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from opbench_probe.tracing.trace_file import TraceError

UNRECORDED = object()  # An argument that is None, or of a kind that the profiler leaves out.
_ON_A_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_HOW_TO_RECORD = "record it with torch.profiler.profile(record_shapes=True), in torch 2.1 or later"


class ProfiledTensor(NamedTuple):
    """A tensor argument. A Chrome trace records no device, and no dtype for tensors in lists."""

    dtype: str | None  # As C++ names it.
    shape: list[int]
    strides: list[int] | None
    device: str | None


@dataclass
class Event:
    name: str
    inputs: list[Any] | None
    schema: str = ""
    may_be_an_operator: bool = True  # False for a label, as from `record_function`.
    # Set if this event itself launched a kernel, to that kernel's device.
    device: str | None = None
    crosses_devices: bool = False
    children: list[Event] = field(default_factory=list)

    def with_descendants(self) -> Iterator[Event]:
        yield self
        for child in self.children:
            yield from child.with_descendants()


def is_a_profile(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".gz")


def outermost_events(path: Path) -> list[Event]:
    try:
        content = path.read_bytes()
        document = json.loads(gzip.decompress(content) if path.suffix.lower() == ".gz" else content)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise TraceError(f"{path} cannot be read as JSON: {error}") from None
    try:
        if "nodes" in document:
            return _read_execution_trace(document["nodes"])
        events = document if isinstance(document, list) else document["traceEvents"]
        return _read_chrome_trace(path, events)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise TraceError(
            f"{path} is neither a profile nor an execution trace as torch writes them "
            f"({type(error).__name__}: {error}): {_HOW_TO_RECORD}"
        ) from None


def _read_chrome_trace(path: Path, events: list[dict[str, Any]]) -> list[Event]:
    calls = [one for one in events if one.get("cat") == "cpu_op" and "dur" in one]
    if not any("Concrete Inputs" in call.get("args", {}) for call in calls):
        missing = "shapes" if calls else "operator calls"
        advice = f"{_HOW_TO_RECORD}, with ProfilerActivity.CPU among the activities"
        raise TraceError(f"{path} holds no {missing}: {advice}")
    is_intels = any(one.get("cat") == "xpu_runtime" for one in events)
    launched = defaultdict(list)
    for one in (one for one in events if one.get("cat") in _ON_A_DEVICE):
        launched[one.get("args", {}).get("External id")].append(one["name"])

    outermost: list[Event] = []
    # For each thread, the stack of calls that are still running, each with its end time.
    open_calls: dict[object, list[tuple[float, Event]]] = defaultdict(list)
    for call in sorted(calls, key=lambda one: (one["ts"], -one["dur"])):
        about, stack = call.get("args", {}), open_calls[call["pid"], call["tid"]]
        event = Event(call["name"], _profiled_inputs(about))
        if work := launched.get(about.get("External id", 0)):
            event.device = "xpu" if is_intels else "cuda"
            event.crosses_devices = any(
                re.search(r"\b(Hto[DH]|DtoH|[HM]2D|D2[HM])\b", w) for w in work
            )
        while stack and stack[-1][0] <= call["ts"]:
            stack.pop()
        (stack[-1][1].children if stack else outermost).append(event)
        stack.append((call["ts"] + call["dur"], event))
    return outermost


def _profiled_inputs(about: dict[str, Any]) -> list[Any] | None:
    if "Concrete Inputs" not in about:
        return None
    kinds = about["Input type"]
    strides = about.get("Input Strides") or [None] * len(kinds)
    inputs = [*map(_profiled_input, kinds, about["Concrete Inputs"], about["Input Dims"], strides)]
    # The profiler records a very long tensor list as empty. An operator's lists all have the same
    # length, so if all are empty, they are taken as unrecorded.
    lists = [one for one, kind in zip(inputs, kinds) if kind == "TensorList"]
    are_too_long = not any(lists)
    return [
        UNRECORDED if are_too_long and k == "TensorList" else one for one, k in zip(inputs, kinds)
    ]


def _profiled_input(kind: str, text: str, shape: list[Any], strides: list[Any] | None) -> object:
    if kind == "TensorList":
        pairs = zip(shape, strides or [None] * len(shape))
        return [ProfiledTensor(None, *pair, None) for pair in pairs]
    if kind not in ("", "Scalar", "ScalarList"):
        return ProfiledTensor(kind, shape, strides, None)
    try:
        if kind == "ScalarList" and text:
            return [_number(item) for item in text.strip("[]").split(", ") if item]
        return _number(text)
    except ValueError:
        return UNRECORDED


def _number(text: str) -> object:
    if text in ("True", "False"):
        return text == "True"
    return int(text) if text.lstrip("-").isdigit() else float(text)


def _read_execution_trace(nodes: list[dict[str, Any]]) -> list[Event]:
    events = {}
    outermost: list[Event] = []
    for node in sorted(nodes, key=lambda one: one["id"]):
        given = node["inputs"]
        strides = given.get("strides") or [None] * len(given["types"])
        inputs = map(_traced_input, given["types"], given["values"], given["shapes"], strides)
        schema = next((a["value"] for a in node["attrs"] if a["name"] == "op_schema"), "")
        events[node["id"]] = Event(node["name"], [*inputs], schema, bool(schema))
    parents = {node["id"]: node["ctrl_deps"] for node in nodes}
    for number, event in events.items():
        is_inside = parents[number] != number and parents[number] in events
        (events[parents[number]].children if is_inside else outermost).append(event)
    return outermost


def _traced_input(kind: str, value: Any, shape: list[Any], strides: list[Any] | None) -> object:
    if kind == "None" or kind.startswith("Tensor(nullptr"):
        return None
    if kind.startswith("Tensor("):
        device = value[-1].partition(":")[0]
        is_dense = device or 0 in shape  # A sparse tensor has no device here, and strides of 0.
        return ProfiledTensor(kind[len("Tensor(") : -1], shape, strides if is_dense else [], device)
    if kind.startswith("GenericList[") and kind.count("[") == 1:
        kinds = kind[len("GenericList[") : -1].split(",")
        return [*map(_traced_input, kinds, value, shape, strides or [None] * len(shape))]
    if kind == "Double":
        return float(value)  # Infinity is stored as a string.
    return value if kind in ("Int", "Bool", "String", "Device") else UNRECORDED
