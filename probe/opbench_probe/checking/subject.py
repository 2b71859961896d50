"""One side of an output check: a case's call, made on the timed inputs or on modified ones."""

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
    # Preserves signs and order, and keeps values that lie in [0, 1] there.
    "scaled": lambda values: scaled(values, 0.625),
    "reversed": lambda values: values.flip([*range(values.dim())]),
    "raised": torch.ones_like,
}


class Subject:
    def __init__(self, work: Workload, timed: Instance, make: Callable[[int], Any] | None) -> None:
        """`make(draw)` builds a benchmark with new random inputs, if `init` can be run again."""
        self._work, self.timed, self._make = work, timed, make

    @classmethod
    def of(cls, work: Workload, config: Config | None, grad_input: int = 0) -> Subject:
        """Wrap the call that was timed. Without a `config`, no fresh inputs can be made for it."""
        first, eager = work.forwards or (work.call, work.call)
        reset = in_turn(work.rewind, work.restore)
        timed = Instance((first, eager), tensors_in(work.benchmark), work.device, reset)
        return cls(work, timed, _maker(work, config, grad_input))

    @classmethod
    def beside(cls, work: Workload, config: Config, variant: str, grad_input: int = 0) -> Subject:
        """Wrap the uncompiled call of the case's `variant`, to serve as the reference.

        It uses the inputs that were timed, if the benchmark's variants share their inputs.
        """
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
        """Whether a newly built benchmark may be checked instead of the one that was timed.

        That is not so once anything has been compiled: the new benchmark would not run the compiled
        code that was timed, or would have to compile it again.
        """
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        has_compiled = counters.get("stats", {}).get("unique_graphs")
        return self.can_draw and self._work.compile_s is None and not has_compiled

    def observe(self, run: Run, like: Observation | None = None) -> Observation:
        instance = self._remade(run.draw) if run.is_remade else self.timed
        found = instance.observe(run, self._new_values(instance, run), bool(self._work.seeds))
        return found._replace(about=replace(found.about, uses_tf32=self._uses_tf32))

    def inputs_set(self, run: Run) -> AbstractContextManager[object]:
        """Within the block, overwrite the timed inputs with the values that `run` asks for."""
        new = self._new_values(self.timed, run)
        return self.timed.inputs_set(new) if new else nullcontext()

    def _new_values(self, instance: Instance, run: Run) -> dict[int, torch.Tensor]:
        new = {}
        if run.draw and not run.is_remade:
            fresh = self._remade(run.draw)
            if [one.form for one in fresh.described] != [one.form for one in instance.described]:
                raise ValueError("running init again gives inputs with different shapes or dtypes")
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
            raise ValueError("the benchmark's init cannot be run again to make new inputs")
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
    """Move each value up or down at random, by about one rounding error.

    `nudge` and the input's `number` choose the directions. Nudges 1 and 2 go opposite ways, as do 3
    and 4.
    """
    # Values of only -1, 0 and 1 are labels or masks, which must stay exact.
    if values.equal(values.sgn()):
        return values
    generator = torch.Generator().manual_seed((nudge + 1) // 2 * 1009 + number)
    is_up = torch.randint(2, values.shape, generator=generator, dtype=torch.int8, device="cpu")
    step = 0.8 * bounds_for(name_of(numbers_of(values).dtype)).norm
    return values.addcmul(values, (2 * is_up - 1).to(values), value=step if nudge % 2 else -step)
