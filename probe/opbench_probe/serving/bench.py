"""The case that a probe is timing: one workload, or one for each variant, on the same inputs."""

from __future__ import annotations

import gc
import random
import sys
import weakref
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from opbench_probe.checking.instance import Observation
from opbench_probe.checking.subject import Subject
from opbench_probe.functions import holding
from opbench_probe.functions.calls import variant_of
from opbench_probe.messages.timing import Build, Built
from opbench_probe.registering.registry import Config
from opbench_probe.resetting.leftovers import (
    BeforeAScriptsCall,
    BeforeAVariant,
    import_path,
    variables,
    way_of,
)
from opbench_probe.resetting.switches import Switches
from opbench_probe.runtime import build, devices, placement
from opbench_probe.runtime.failures import AlreadyPassed
from opbench_probe.runtime.tensors import bytes_of, tensors_in
from opbench_probe.runtime.workload import Workload
from opbench_probe.suite_files import loading, preloading
from opbench_probe.timing.timer_choice import leave_default_stream, timer_named
from opbench_probe.timing.timers import Timer
from opbench_probe.workloads import cases

_PROMPT_NS = 2e8
# An allocator such as CUDA's keeps small and large blocks apart, so each kind gets a pad.
_MOST_PAD_BYTES = 1 << 19, 1 << 27


@dataclass
class Slot:
    work: Workload
    config: Config | None  # A reproducer has none.
    request: Build
    timers: dict[str, Timer] = field(default_factory=dict)
    subject: Subject | None = None  # Once its outputs are being checked,
    observation: Observation | None = None  # and what the other build's probe last asked for.

    def timer(self, name: str) -> Timer:
        if name not in self.timers:
            self.timers[name] = timer_named(name, self.work.device, self.request.flush)
        return self.timers[name]

    def eager(self) -> Workload:
        if self.config and self.request.mode != "eager":
            return cases.build(self.config, self.request.address.grad_input)
        return self.work


class Bench:
    def __init__(self) -> None:
        self.slots: dict[int, Slot] = {}
        self.is_spent = False  # It has done what would distort a later case.
        self._switches: Switches | None = None  # As its file has set them.
        self._pads: list[torch.Tensor] = []
        self._inputs: dict[object, list[weakref.ref[torch.Tensor]]] = {}  # By case built so far.
        self._variables: dict[str, str] = {}  # As its file has set them.
        self._has_set_the_path = False
        self._before_the_script: BeforeAScriptsCall | None = None

    def build(self, request: Build) -> Built:
        # For its first case, all that its file has imported counts too.
        known = len(sys.modules) if self._inputs else 0
        config = None if request.script else loading.config_at(request.address)
        placement.use(request.threads, request.cores)
        graphs = bool(request.graphs and config and config.device == "cuda")
        request = replace(request, graphs=graphs and leave_default_stream())
        if config and devices.backend_of(config.device) and not self.slots:
            self._prepare_device(config.device)
        self._switches = self._switches or Switches()
        self._variables, path = self._variables or variables(), import_path()
        work, way, disturbs = self._make(request, config)
        self._has_set_the_path |= path != import_path()
        placement.use(request.threads, request.cores)  # More threads would not fit the cores.
        self.slots[request.slot] = Slot(work, config, request)
        gc.disable()  # Until the release: a collection would land in some block's time.
        if backend := devices.backend_of(work.device):
            backend.synchronize()  # Or its kernel's fault would be taken for the next variant's.

        case = request.address, request.mode, request.resize, request.script
        is_new = case not in self._inputs
        self._require_new_inputs(case, work)
        return replace(
            described(work),
            first_call_ns=work.first_call_ns if is_new else None,
            imports=self._imports_to_preload(request, work, known),
            disturbs_variants=disturbs,
            way=way,
        )

    def end_turn(self, slot: Slot) -> None:
        """Leave the inputs as the next variant expects them."""
        if len(self.slots) > 1:
            slot.work.reset()

    def release(self) -> bool:
        if self._before_the_script:
            for slot in self.slots.values():
                slot.work.reset()  # The script goes on with these tensors.
            self.is_spent |= not self._before_the_script.put_back()
            self._before_the_script = None
        holding.leave_any_line()
        used = {devices.backend_of(slot.work.device) for slot in self.slots.values()}
        self.slots, self._pads = {}, []
        placement.use()
        gc.enable()
        gc.collect()
        gc.freeze()
        for backend in {*devices.started_back_ends(), *used} - {None}:
            backend.synchronize()  # Raises after a fault of the device, which ends this probe.
            getattr(backend, "empty_cache", bool)()
        is_fit = not self.is_spent and (not self._switches or self._switches.are_unchanged())
        if holding.is_in_a_script():  # It may rightly set others before its next timer call.
            self._switches = None
        return is_fit

    def _prepare_device(self, device: str) -> None:
        # Handing backward to autograd's own thread would add a tenth to its launch.
        if not self._switches and hasattr(torch.autograd, "set_multithreading_enabled"):
            torch.autograd.set_multithreading_enabled(False)
        # A kernel's time depends on where its tensors lie, so each build puts them elsewhere.
        sizes = (random.SystemRandom().randrange(1, most) for most in _MOST_PAD_BYTES)
        self._pads = [torch.empty(size, dtype=torch.uint8, device=device) for size in sizes]

    def _make(self, request: Build, config: Config | None) -> tuple[Workload, str, bool]:
        """Return the workload, its way, and whether it does what the other variants would feel."""
        if not config:
            return cases.from_script(request.script), "", False
        others = [slot.work.benchmark for slot in self.slots.values()]
        shared = variant_of(others[0], config.variant) if others else None
        watched: list[BeforeAVariant] = []

        def watch(benchmark: Any) -> None:
            if request.watches_rivals:
                inputs = tensors_in([benchmark, *others])
                watched.append(BeforeAVariant(inputs, config.direction == "backward"))
            if holding.is_in_a_script() and not holding.is_in_a_line():
                self._before_the_script = BeforeAScriptsCall(benchmark)

        how = request.mode, request.resize, request.stateless, request.clocked
        work = cases.build(config, request.address.grad_input, *how, shared, watch)
        if request.has_rivals:
            work.reset()
        if not watched:
            return work, "", False
        way, shares = way_of(work), getattr(work.benchmark, "_shares_inputs", True)
        return work, way, not (shares and watched[0].is_as_it_was())

    def _require_new_inputs(self, case: object, work: Workload) -> None:
        """What a file makes at its top lies elsewhere on the device only in another process."""
        inputs = [tensor for tensor in tensors_in(work.benchmark) if tensor.device.type != "cpu"]
        earlier = {id(tensor()) for tensor in self._inputs.get(case, [])}
        self._inputs[case] = [*map(weakref.ref, inputs)]
        if 2 * bytes_of(tensor for tensor in inputs if id(tensor) in earlier) > bytes_of(inputs):
            raise AlreadyPassed

    def _imports_to_preload(self, request: Build, work: Workload, known: int) -> list[str]:
        """What the first call imports is its cost, and must not be taken from it."""
        if request.mode != "eager" or (work.first_call_ns or 0) >= _PROMPT_NS:
            return []
        modules = preloading.worth_preloading(preloading.late_modules(but_the_first=known))
        return modules if modules and not self._has_set_anything() else []

    def _has_set_anything(self) -> bool:
        """Say whether a case has set what a module may read as it is imported."""
        assert self._switches
        is_the_same = self._variables == variables() and self._switches.are_unchanged()
        return self._has_set_the_path or not is_the_same


def described(work: Workload) -> Built:
    return Built(
        inputs=work.inputs,
        input_elements=[*work.input_elements],
        footprint_bytes=work.footprint_bytes,
        result_bytes=work.result_bytes,
        restored=work.restore is not None,
        first_call_ns=work.first_call_ns,
        compile_s=work.compile_s,
        device=work.device,
        tf32=build.tf32_settings() if work.device.startswith("cuda") else None,
        volume=build.INSTALLED.st_dev,
        torch_inode=build.INSTALLED.st_ino,
        imports=[],
    )


BENCH = Bench()
