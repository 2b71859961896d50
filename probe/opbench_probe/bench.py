"""The case that a probe is timing: one workload, or one for each variant, on the same inputs."""

from __future__ import annotations

import gc
import random
import sys
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from opbench_probe import build, cases, devices, loading, placement, preloading
from opbench_probe.functions import holding
from opbench_probe.functions.calls import variant_of
from opbench_probe.inspection.outputs import Outputs
from opbench_probe.messages.timing import Build, Built
from opbench_probe.registry import Config
from opbench_probe.restoring import version_of
from opbench_probe.switches import Switches
from opbench_probe.tensors import tensors_in
from opbench_probe.timer_choice import leave_default_stream, timer_named
from opbench_probe.timers import Timer
from opbench_probe.workload import Workload

_PROMPT_NS = 2e8
# An allocator such as CUDA's keeps small and large blocks apart, so each kind gets a pad.
_MOST_PAD_BYTES = 1 << 19, 1 << 27


@dataclass
class Slot:
    work: Workload
    config: Config | None  # A reproducer has none.
    request: Build
    timers: dict[str, Timer] = field(default_factory=dict)
    outputs: Outputs | None = None  # Once it has been inspected.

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
        self._made: set[object] = set()  # The cases that it has built.

    def build(self, request: Build) -> Built:
        known = (
            set(sys.modules) if self._made else set()
        )  # Or all that its file has imported counts.
        config = None if request.script else loading.config_at(request.address)
        placement.use(request.threads, request.cores)
        graphs = bool(request.graphs and config and config.device == "cuda")
        request = replace(request, graphs=graphs and leave_default_stream())
        if config and devices.backend_of(config.device) and not self.slots:
            self._prepare_device(config.device)
        self._switches = self._switches or Switches()
        work, disturbs = self._make(request, config)
        placement.use(request.threads, request.cores)  # More threads would not fit the cores.
        self.slots[request.slot] = Slot(work, config, request)
        gc.disable()  # Until the release: a collection would land in some block's time.

        # What the first call imports is its cost, and must not be taken from it.
        may_learn = request.mode == "eager" and (work.first_call_ns or 0) < _PROMPT_NS
        imported = [m for m in preloading.late_modules() if m not in known] if may_learn else []
        case = request.address, request.mode, request.resize, request.script
        is_new = case not in self._made
        self._made.add(case)
        return Built(
            inputs=work.inputs,
            input_elements=[*work.input_elements],
            footprint_bytes=work.footprint_bytes,
            result_bytes=work.result_bytes,
            restored=work.restore is not None,
            first_call_ns=work.first_call_ns if is_new else None,
            compile_s=work.compile_s,
            device=work.device,
            tf32=build.tf32_settings() if work.device.startswith("cuda") else None,
            volume=build.INSTALLED.st_dev,
            torch_inode=build.INSTALLED.st_ino,
            imports=preloading.worth_preloading(imported),
            disturbs_variants=disturbs,
        )

    def end_turn(self, slot: Slot) -> None:
        """Leave the inputs as the next variant expects them."""
        if len(self.slots) > 1:
            slot.work.reset()

    def release(self) -> bool:
        for slot in self.slots.values() if holding.is_in_a_script() else ():
            slot.work.reset()  # The script goes on with these tensors.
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

    def _make(self, request: Build, config: Config | None) -> tuple[Workload, bool]:
        """Return the workload, and whether it does what the other variants would feel."""
        if not config:
            return cases.from_script(request.script), False
        assert self._switches
        first: Any = next((slot.work for slot in self.slots.values()), None)
        shared = first and variant_of(first.benchmark, config.variant)
        inputs = tensors_in(first.benchmark) if first and first.seeds else []
        versions = [*map(version_of, inputs)]
        how = request.mode, request.resize, request.stateless, request.clocked
        work = cases.build(config, request.address.grad_input, *how, shared=shared)
        if not request.has_rivals:
            return work, False
        work.reset()
        # Autograd refuses a graph whose input another forward has overwritten.
        overwrites = versions != [*map(version_of, inputs)]
        shares = getattr(work.benchmark, "_shares_inputs", True)
        return work, overwrites or not (shares and self._switches.are_unchanged())


BENCH = Bench()
