"""Builds the caller's callables as a probe builds variants, and passes all else to its answers."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

import opbench_probe.serving.start  # noqa: F401 - It registers the answers.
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
    """These callables cannot be ranked in one process. No variant's failure may swallow it."""


class _Live(CallBenchmark):
    """What it needs is in its class, where the search for state does not look.

    That search would otherwise copy every tensor of a notebook.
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
        return tensors_in([inputs, leaves_behind(inputs)])  # A backward within it writes to those.


class LiveBench:
    def __init__(
        self, own: type[Any], switches: Switches, state: CallersState, device: str | None
    ) -> None:
        self._class, self._switches, self._threads = own, switches, torch.get_num_threads()
        self._state, self._device = state, device
        self.devices: dict[str, str] = {}  # By variant.
        self.with_backward: list[str] = []
        self.errors: dict[str, Exception] = {}  # By variant: what its first call has raised.

    def answer(self, request: Request[Any]) -> Any:
        """Return the reply, or a refusal."""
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
        """The address's `config_id` is the direction."""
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
            self.with_backward += [variant] if any(t.requires_grad for t in result) else []
            self.devices[variant] = self._device or _device_of(benchmark, result)
        self._require_the_same_settings(variant)
        work = work.on(self.devices[variant])
        BENCH.slots[request.slot] = Slot(work, config, request)
        return described(work)

    def _require_the_same_settings(self, variant: str) -> None:
        changed = self._switches.changed()
        changed += ["num_threads"] if torch.get_num_threads() != self._threads else []
        if changed and len(self._class._calls) > 1:
            raise Misuse(
                f"{variant!r} changes torch's setting {changed[0]}, which the other variants would "
                "feel. Have it put that back, or use the command, which gives it its own processes"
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
        # Their globals are the benchmark's own state, and not a library's.
        files = {origin_of(scope) or "" for scope in scopes} - DECLARING_FILES
        DECLARING_FILES.update(files)
        stack.callback(DECLARING_FILES.difference_update, files)
        switches = stack.enter_context(borrowed_process(threads))
        stack.enter_context((state := CallersState([*calls.values()])).preserved())
        stack.callback(l2_flush.cache_clear)  # It holds twice the size of the device's cache.
        stack.callback(BENCH.slots.clear)
        own: Any = subclass(
            "rank", _Live, _calls=calls, _globals=scopes, opbench_tolerance=tolerance
        )
        # Only a collection frees a class, and the caller's tensors must not wait for that.
        stack.callback(setattr, own, "_calls", {})
        yield LiveBench(own, switches, state, device)


def _device_of(benchmark: object, result: list[torch.Tensor]) -> str:
    """A call that shows no tensor, such as a graph's replay, may use any started back end."""
    tensors = [*result, *State(benchmark).tensors.values()]
    devices = [str(tensor.device) for tensor in tensors if not (tensor.is_cpu or tensor.is_meta)]
    if not tensors:
        started = started_back_ends()
        devices = [name for name, value in vars(torch).items() if any(value is b for b in started)]
    return next(iter(devices), "cpu")
