"""One side of a check: a case's call, on the inputs that were timed or on others."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import torch

from opbench_probe.base.aliases import real_variant
from opbench_probe.checking.instance import Instance, Observation
from opbench_probe.checking.precision import bounds_for
from opbench_probe.checking.repeats import gain_from_repeats
from opbench_probe.checking.values import name_of, numbers_of, scaled
from opbench_probe.messages.checking import Change, Run
from opbench_probe.registering.instance import ready
from opbench_probe.registering.registry import Config
from opbench_probe.resetting.restoring import in_turn
from opbench_probe.runtime.profiling import profiled
from opbench_probe.runtime.tensors import tensors_in
from opbench_probe.runtime.tf32 import uses_tf32
from opbench_probe.runtime.workload import Workload
from opbench_probe.workloads.cases import forward_of

_CHANGES: dict[Change, Callable[[torch.Tensor], torch.Tensor]] = {
    "scaled": lambda values: scaled(values, 0.625),  # It keeps signs, orders and ranges.
    "reversed": lambda values: values.flip([*range(values.dim())]),
    "raised": torch.ones_like,
}


class Subject:
    def __init__(self, work: Workload, timed: Instance, make: Callable[[int], Any] | None) -> None:
        """`make` gives a new benchmark for a draw, if `init` can be run again."""
        self._work, self.timed, self._make = work, timed, make

    @classmethod
    def of(cls, work: Workload, config: Config | None, grad_input: int = 0) -> Subject:
        """The very call that was timed. With no config, it has no other inputs than its own."""
        first, eager = work.forwards or (work.call, work.call)
        reset = in_turn(work.rewind, work.restore)
        timed = Instance((first, eager), tensors_in(work.benchmark), work.device, reset)
        return cls(work, timed, _maker(work, config, grad_input))

    @classmethod
    def beside(cls, work: Workload, config: Config, variant: str, grad_input: int = 0) -> Subject:
        """Another variant of the case, uncompiled, and on the same inputs if it can share them."""
        benchmark, other = work.benchmark, replace(config, variant=variant)
        if variant == config.variant:
            call, held = work.forwards[1], tensors_in(benchmark)
        elif benchmark._shares_inputs:
            call = benchmark.variants()[real_variant(variant, benchmark.variants())]
            held = benchmark.inputs_of(call)
        else:
            built = ready(other)
            call, held = built.forward, tensors_in(built)
        timed = Instance((call, call), held, work.device, in_turn(work.rewind, work.restore))
        return cls(work, timed, _maker(work, other, grad_input))

    @property
    def can_draw(self) -> bool:
        return self._make is not None

    @property
    def can_be_remade(self) -> bool:
        """A new instance would not be the compiled code, and might cost a compilation."""
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        has_compiled = counters.get("stats", {}).get("unique_graphs")
        return self.can_draw and self._work.compile_s is None and not has_compiled

    def observe(self, run: Run, like: Observation | None = None) -> Observation:
        instance = self._remade(run.draw) if run.is_remade else self.timed
        found = instance.observe(run, self._new_values(instance, run), bool(self._work.seeds))
        return found._replace(about=replace(found.about, uses_tf32=self._uses_tf32))

    def inputs_set(self, run: Run) -> AbstractContextManager[object]:
        """Within the block, the timed inputs have that run's values."""
        new = self._new_values(self.timed, run)
        return self.timed.inputs_set(new) if new else nullcontext()

    def _new_values(self, instance: Instance, run: Run) -> dict[int, torch.Tensor]:
        new = {}
        if run.draw and not run.is_remade:
            fresh = self._remade(run.draw)
            if [one.form for one in fresh.described] != [one.form for one in instance.described]:
                raise ValueError("another draw has inputs of other shapes")
            new = {n: fresh.values_of(n) for n, one in enumerate(instance.described) if one.size}
        for number in run.changed:
            values = new.get(number, instance.values_of(number))
            new[number] = _CHANGES[run.change](values)
        for number, one in enumerate(instance.described if run.nudge else ()):
            if one.size and one.is_float:
                with suppress(RuntimeError):  # Float8 has no arithmetic.
                    values = new.get(number, instance.values_of(number))
                    new[number] = _nudged(values, run.nudge, number)
        return new

    def gain_from_repeats(self, number: int) -> float:
        return gain_from_repeats(self.timed, number, self._work.device)

    def _remade(self, draw: int) -> Instance:
        if not self._make:
            raise ValueError("its inputs cannot be made again")
        call = forward_of(benchmark := self._make(draw))
        return Instance((call, call), tensors_in(benchmark), self._work.device, lambda: None)

    @functools.cached_property
    def _uses_tf32(self) -> bool:
        device = self._work.device
        if not device.startswith("cuda"):
            return False
        call = functools.partial(self.timed.observe, Run(), {}, bool(self._work.seeds))
        return uses_tf32(device, profiled(call, device, with_peak=False).operators)


def _maker(work: Workload, config: Config | None, grad_input: int) -> Callable[[int], Any] | None:
    if not (config and work.forwards and getattr(work.benchmark, "_has_an_init", True)):
        return None
    return functools.partial(ready, config, grad_input)


def _nudged(values: torch.Tensor, nudge: int, number: int) -> torch.Tensor:
    """Move each value by a rounding error. Nudges come in pairs, which go opposite ways."""
    if values.equal(values.sgn()):  # Labels and masks are exact, and would lose their meaning.
        return values
    generator = torch.Generator().manual_seed((nudge + 1) // 2 * 1009 + number)
    is_up = torch.randint(2, values.shape, generator=generator, dtype=torch.int8, device="cpu")
    step = 0.8 * bounds_for(name_of(numbers_of(values).dtype)).norm
    return values.addcmul(values, (2 * is_up - 1).to(values), value=step if nudge % 2 else -step)
