"""Holds the case that a probe is timing: one workload per variant, all on the same inputs."""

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

_SLOW_FIRST_CALL_NS = 2e8
# A caching allocator has separate pools for small and large blocks, so each pool gets padding.
_MOST_PAD_BYTES = 1 << 19, 1 << 27


@dataclass
class Slot:
    """One variant of the current case, built and ready to time."""

    work: Workload
    config: Config | None  # None for a reproducer script.
    request: Build
    timers: dict[str, Timer] = field(default_factory=dict)
    subject: Subject | None = None  # Set once the check of its outputs has begun.
    # The results of the last `Observe` request, kept so that another probe can check against them.
    observation: Observation | None = None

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
        # Set if this process has done something that would distort a later case's times.
        self.is_tainted = False
        self._switches: Switches | None = None  # Torch's settings once the file had loaded.
        self._pads: list[torch.Tensor] = []
        # For each case that this process has built, its input tensors that are on an accelerator.
        self._inputs: dict[object, list[weakref.ref[torch.Tensor]]] = {}
        self._variables: dict[str, str] = {}  # The environment once the file had loaded.
        self._has_set_the_path = False
        self._before_the_script: BeforeAScriptsCall | None = None

    def build(self, request: Build) -> Built:
        # Modules loaded after this point count as imported by the case. For a process's first case,
        # so do all those loaded since the fork, which includes the imports of the benchmark file.
        modules_before = len(sys.modules) if self._inputs else 0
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
        # The benchmark may have set more threads than there are cores for.
        placement.use(request.threads, request.cores)
        self.slots[request.slot] = Slot(work, config, request)
        gc.disable()  # Until `release`, so that no garbage collection is timed.
        if backend := devices.backend_of(work.device):
            backend.synchronize()  # Otherwise a kernel's error would be blamed on the next variant.

        case = request.address, request.mode, request.resize, request.script
        is_new = case not in self._inputs
        self._require_new_inputs(case, work)
        return replace(
            described(work),
            first_call_ns=work.first_call_ns if is_new else None,
            imports=self._imports_to_preload(request, work, modules_before),
            disturbs_variants=disturbs,
            way=way,
        )

    def end_turn(self, slot: Slot) -> None:
        """Restore the inputs after a variant's calls, if other variants share them."""
        if len(self.slots) > 1:
            slot.work.reset()

    def release(self) -> bool:
        """Free the current case, and say whether this process can still time another reliably."""
        if self._before_the_script:
            for slot in self.slots.values():
                slot.work.reset()  # The script will continue with these tensors.
            self.is_tainted |= not self._before_the_script.put_back()
            self._before_the_script = None
        holding.leave_report_or_test()
        used = {devices.backend_of(slot.work.device) for slot in self.slots.values()}
        self.slots, self._pads = {}, []
        placement.use()
        gc.enable()
        gc.collect()
        gc.freeze()
        for backend in {*devices.started_back_ends(), *used} - {None}:
            backend.synchronize()  # Raises if a kernel has failed, which ends this probe.
            if hasattr(backend, "empty_cache"):
                backend.empty_cache()
        is_fit = not self.is_tainted and (not self._switches or self._switches.are_unchanged())
        if holding.is_in_a_script():
            # A script is free to change torch's settings before its next timer call.
            self._switches = None
        return is_fit

    def _prepare_device(self, device: str) -> None:
        # Running backward on autograd's worker thread would add about 10% to its launch time.
        if not self._switches and hasattr(torch.autograd, "set_multithreading_enabled"):
            torch.autograd.set_multithreading_enabled(False)
        # A kernel's time depends on its tensors' addresses. Padding of a random size moves them
        # each time that the case is built.
        sizes = (random.SystemRandom().randrange(1, most) for most in _MOST_PAD_BYTES)
        self._pads = [torch.empty(size, dtype=torch.uint8, device=device) for size in sizes]

    def _make(self, request: Build, config: Config | None) -> tuple[Workload, str, bool]:
        """Build the workload, and return it with the `way` and `disturbs_variants` of `Built`.

        `way` is a digest of the functions that the workload calls. `disturbs_variants` says whether
        it changes state that would affect the other variants. They are "" and False unless the
        request sets `watches_rivals`.
        """
        if not config:
            return cases.from_script(request.script), "", False
        others = [slot.work.benchmark for slot in self.slots.values()]
        shared = variant_of(others[0], config.variant) if others else None
        watched: list[BeforeAVariant] = []

        def watch(benchmark: Any) -> None:
            if request.watches_rivals:
                inputs = tensors_in([benchmark, *others])
                watched.append(BeforeAVariant(inputs, config.direction == "backward"))
            if holding.is_in_a_script() and not holding.is_in_a_report_or_test():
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
        """Raise `AlreadyPassed` if a rebuilt case reuses most of its earlier device inputs.

        The inputs should get new addresses each time that the case is built. Tensors that a file
        creates at import keep their addresses, so such a case must be built in a new process.
        """
        inputs = [tensor for tensor in tensors_in(work.benchmark) if tensor.device.type != "cpu"]
        earlier = {id(tensor()) for tensor in self._inputs.get(case, [])}
        self._inputs[case] = [*map(weakref.ref, inputs)]
        if 2 * bytes_of(tensor for tensor in inputs if id(tensor) in earlier) > bytes_of(inputs):
            raise AlreadyPassed

    def _imports_to_preload(self, request: Build, work: Workload, modules_before: int) -> list[str]:
        """List the modules that the case imported and that could be imported before the fork.

        The interpreter from which probes are forked can then import them once for all its probes.
        The first `modules_before` entries of `sys.modules` are not counted as the case's. The list
        is empty if the first call was slow or compiled, since imports are part of that call's cost.
        """
        if request.mode != "eager" or (work.first_call_ns or 0) >= _SLOW_FIRST_CALL_NS:
            return []
        modules = preloading.worth_preloading(preloading.late_modules(but_the_first=modules_before))
        return modules if modules and not self._has_set_anything() else []

    def _has_set_anything(self) -> bool:
        """Say whether a case has changed the environment, `sys.path` or torch's settings.

        A module may read those on import, so importing it earlier could change its behaviour.
        """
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
