"""Answers a ranking's requests in the caller's process.

`Build` requests are answered here, from the caller's callables. All others go to a probe's usual
handlers.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

import opbench_probe.serving.start  # noqa: F401 - It registers the request handlers.
from opbench_probe.functions.calls import CallBenchmark, subclass
from opbench_probe.importing.sources import origin_of
from opbench_probe.live.callers_state import CallersState
from opbench_probe.live.leaving import borrowed_process, without_collections
from opbench_probe.messages.timing import Build, Built
from opbench_probe.messages.wire import Request
from opbench_probe.registering.registry import DECLARING_FILES, Config
from opbench_probe.resetting.captured import Scope, captured
from opbench_probe.resetting.state import State
from opbench_probe.resetting.switches import Switches
from opbench_probe.runtime.devices import device_model, started_back_ends
from opbench_probe.runtime.results import result_tensors
from opbench_probe.runtime.tensors import tensors_in
from opbench_probe.runtime.workload import Call
from opbench_probe.serving.bench import BENCH, Slot, described
from opbench_probe.serving.loop import answer, refusal_for
from opbench_probe.timing.timer_choice import l2_flush
from opbench_probe.workloads import cases
from opbench_probe.workloads.backward import leaves_behind

_in_use = threading.RLock()  # Two rankings at once would disturb each other's times.
_is_running = threading.Event()


class Misuse(BaseException):
    """The callables cannot be ranked in one process.

    This is a `BaseException`, so that it is not caught and reported as the failure of one variant.
    """


class _Live(CallBenchmark):
    """A benchmark that calls one of the caller's callables.

    The callables and their globals are class attributes, because the search for a benchmark's state
    looks only at its instance. It would otherwise copy every tensor in a notebook.
    """

    _has_an_init = False
    _calls: Mapping[str, Call]
    _globals: Sequence[Scope]

    def __init__(self, variant: str) -> None:
        super().__init__()
        self._variant, self._call = variant, self._calls[variant]
        self._captured = self.inputs_of(self._call)

    def variants(self) -> Mapping[str, Call]:
        return self._calls

    def inputs_of(self, call: Call | None) -> list[torch.Tensor]:
        inputs = captured(call, self._globals)
        # A backward inside the call writes to the `.grad` of the inputs' leaves.
        return tensors_in([inputs, leaves_behind(inputs)])


class LiveBench:
    def __init__(
        self, own: type[Any], switches: Switches, state: CallersState, device: str | None
    ) -> None:
        self._class, self._switches, self._threads = own, switches, torch.get_num_threads()
        self._state, self._device = state, device
        self.devices: dict[str, str] = {}  # By variant.
        self.with_backward: list[str] = []
        self.errors: dict[str, Exception] = {}  # By variant: the exception from its first call.

    def answer(self, request: Request[Any]) -> Any:
        """Return the reply to the request, or a `Refusal` if answering it raises an exception."""
        try:
            if isinstance(request, Build):
                return self._build(request)
            with without_collections():
                return answer(request)
        except Exception as error:
            if isinstance(request, Build):
                self.errors.setdefault(request.address.variant, error)
            return refusal_for(error, None)

    def device_models(self) -> str:
        return ", ".join(sorted({*filter(None, map(device_model, self.devices.values()))}))

    def _build(self, request: Build) -> Built:
        """Make a variant ready to time. The request's `config_id` is "forward" or "backward"."""
        variant, direction = request.address.variant, request.address.config_id
        benchmark, result = self._class(variant), list[torch.Tensor]()
        benchmark._is_backward = direction == "backward"
        values = {"device": self.devices.get(variant)}
        config = Config(direction, "", self._class, values, "", direction, None, None, variant)
        try:
            work = cases.build(config, clocked=True, shared=benchmark)
        finally:
            if self._state.has_a_changed_graph:
                raise Misuse(
                    f"{variant!r} overwrites a tensor that autograd has computed, so each call "
                    "would lengthen its graph. Detach that tensor, or clone it within the call"
                )
        work.reset()
        if direction == "forward":
            result = [*result_tensors(work.call())]
            work.reset()
            if any(tensor.requires_grad for tensor in result):
                self.with_backward.append(variant)
            self.devices[variant] = self._device or _device_of(benchmark, result)
        self._require_the_same_settings(variant)
        work = work.on(self.devices[variant])
        BENCH.slots[request.slot] = Slot(work, config, request)
        return described(work)

    def _require_the_same_settings(self, variant: str) -> None:
        changed = self._switches.changed()
        if torch.get_num_threads() != self._threads:
            changed.append("num_threads")
        if changed and len(self._class._calls) > 1:
            raise Misuse(
                f"{variant!r} changes torch's setting {changed[0]}, which would affect the other "
                "variants. Restore the setting within the call, or use the command `opbench rank`, "
                "which can run variants in separate processes"
            )


@contextmanager
def live_bench(
    calls: Mapping[str, Call],
    callers_globals: Scope,
    threads: int,
    device: str | None,
    tolerance: object,
) -> Iterator[LiveBench]:
    scopes = [callers_globals, *(getattr(call, "__globals__", {}) for call in calls.values())]
    with _in_use, ExitStack() as stack:
        if _is_running.is_set() or BENCH.slots:
            raise Misuse("a callable that is being timed cannot start another ranking")
        _is_running.set()
        stack.callback(_is_running.clear)
        # Treat the globals of these files as the benchmark's own state, not as a library's.
        files = {origin_of(scope) or "" for scope in scopes} - DECLARING_FILES
        DECLARING_FILES.update(files)
        stack.callback(DECLARING_FILES.difference_update, files)
        switches = stack.enter_context(borrowed_process(threads))
        stack.enter_context((state := CallersState([*calls.values()])).preserved())
        stack.callback(l2_flush.cache_clear)  # Frees a buffer twice the size of the GPU's cache.
        stack.callback(BENCH.slots.clear)
        own: Any = subclass(
            "rank", _Live, _calls=calls, _globals=scopes, opbench_tolerance=tolerance
        )
        # Only the garbage collector frees a class, so release the caller's tensors explicitly.
        stack.callback(setattr, own, "_calls", {})
        yield LiveBench(own, switches, state, device)


def _device_of(benchmark: object, result: list[torch.Tensor]) -> str:
    """Return the device that the benchmark's tensors or its result are on.

    If there is no tensor, as for the replay of a CUDA graph, return an accelerator that has been
    initialised, or else "cpu".
    """
    tensors = [*result, *State(benchmark).tensors.values()]
    devices = [str(tensor.device) for tensor in tensors if not (tensor.is_cpu or tensor.is_meta)]
    if not tensors:
        started = started_back_ends()
        devices = [name for name, value in vars(torch).items() if any(value is b for b in started)]
    return next(iter(devices), "cpu")
