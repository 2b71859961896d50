"""Declares a case for each `do_bench` or `Timer` call of a script, outside any `perf_report`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from opbench_probe.base.protocol import TIMER_THREADS
from opbench_probe.functions.calls import subclass
from opbench_probe.functions.circumstances import Circumstances
from opbench_probe.functions.foreign import Foreign, device_of, show_values
from opbench_probe.functions.intercepting import TimedCall
from opbench_probe.functions.labels import called_by, slug
from opbench_probe.registering import registry
from opbench_probe.registering.registry import Config
from opbench_probe.resetting.captured import Scope, captured
from opbench_probe.sheltering import shelter

_SHAPES_IN_A_NAME = 3
_NEEDS_ITS_KEY = re.compile(r"[-\d.ex]+|True|False")


class ScriptCall(Foreign):
    _timed: TimedCall | None  # Set only while the script is paused at this call.
    _places: dict[str, int]  # By variant: the position of its timer call in the script's run.

    def init(self, **_: object) -> None:
        if self._timed:
            self.take(self._timed)

    def variant_names(self) -> list[str]:
        return [*self._places]

    def test_name(self, **config: Any) -> str:
        """Return the case's name, such as `rms_norm_rows1024_bfloat16_forward_cuda`."""
        words = [self.module_name()]
        for key, text in config.items():
            has_a_key = key not in ("inputs", "label") and _NEEDS_ITS_KEY.fullmatch(text)
            key = "threads" if key == TIMER_THREADS else key
            words.append(f"{key}{text}" if has_a_key else text.removeprefix("torch."))
        return re.sub(r"\s+", "_", "_".join(words).replace(", ", ","))


class _Declared(NamedTuple):
    config: Config
    around: Circumstances
    params: dict[str, str]  # The label and thread count that the timer was given.
    shapes: str


class ScriptCalls:
    """The timer calls that one run of a script has made so far.

    A case gets its id as soon as its call is made, because a probe may pause the script there.
    Readable names are chosen at the end of the script, when all the calls can be compared.
    """

    def __init__(self, module: Scope, path: Path) -> None:
        self._module, self._path = module, path
        self._repeats = Counter[tuple[str, str]]()
        self.declared: dict[tuple[str, int], _Declared] = {}

    def declare(self, timed: TimedCall, around: Circumstances, place: int) -> tuple[Config, str]:
        """Register a timer call, and return its config and the name of its variant.

        Variants of one case share a config, so an earlier call may have registered it already.
        """
        variant, shapes = (
            timed.variant or around.provider,
            _shapes(captured(timed.call, timed.scopes)),
        )
        if timed.variant:
            # A loop over the variants must not enter the id, or they would not share a config.
            around = around.without(timed.variant)
        op, values = slug(shelter.without_scratch(timed.label)), {**timed.params}
        if not variant:
            op = op or called_by(timed.call, self._module, self._path) or self._path.stem
            values["inputs"] = shapes
        else:  # Variants may differ in their callables and inputs, so neither enters the id.
            op = op or slug(around.label) or re.sub("^bench(mark)?_", "", self._path.stem)
            if "label" not in values:
                values |= _identifying_values(around)
        values = {k: v for k, v in {**values, "device": device_of(timed)}.items() if v}
        self._repeats[(key := repr((op, values))), variant] += 1
        if (key, repeat := self._repeats[key, variant]) not in self.declared:
            if repeat > 1:
                values["call"] = str(repeat)
            how = {"_places": {}, "_are_providers": not timed.variant}
            own = subclass(op, ScriptCall, _timed=None, **how)
            registry.register([[{**values, "tags": "short"}]], own, "forward", module=self._module)
            self.declared[key, repeat] = _Declared(
                registry.CONFIGS[-1], around, timed.params, shapes
            )
        config = self.declared[key, repeat].config
        config.benchmark._places[variant] = place
        return config, variant

    def name_all(self) -> None:
        """Give each config the values that tell it apart from the others of its operator."""
        by_op = defaultdict(list)
        for one in self.declared.values():
            by_op[one.config.benchmark.__name__].append(one)
        for op, own in by_op.items():
            shown = [_values_to_show(op, one, own) for one in own]
            keys = [repr((a, b.config.device)) for a, b in zip(shown, own)]
            shapes, repeats = defaultdict(set), Counter[str]()
            for key, one in zip(keys, own):
                shapes[key].add(one.shapes)
            for key, values, one in zip(keys, shown, own):
                is_bare = not values.keys() - {TIMER_THREADS}
                if one.shapes and (is_bare or len(shapes[key]) > 1):
                    values["inputs"] = one.shapes
                repeats[(key := repr((key, values)))] += 1
                show_values(one.config.values, values)
                if repeats[key] > 1:
                    one.config.values["call"] = str(repeats[key])


def _identifying_values(around: Circumstances) -> dict[str, str]:
    """Return the loop variables and literal arguments that identify a config with variants.

    Computed arguments, such as a number of repetitions, are left out, because they may differ
    between processes.
    """
    written = {
        name: text for name, text in around.of_calls.items() if name in around.literal_arguments
    }
    return {name: text for name, text in {**written, **around.of_loops}.items() if name != "tags"}


def _values_to_show(op: str, one: _Declared, calls_of_op: list[_Declared]) -> dict[str, str]:
    """Choose the values that appear in a call's name.

    A call with a label uses the label. Any other uses its loop variables, and the arguments in
    which it differs from the other calls of the same operator.
    """
    if "label" in one.params:
        return {**one.params}
    varying = {
        name: text
        for name, text in one.around.of_calls.items()
        if any(other.around.of_calls.get(name, text) != text for other in calls_of_op)
    }
    values = {**varying, **one.around.of_loops}
    said = op, one.config.device
    return {name: text for name, text in values.items() if slug(text) not in said} | one.params


def _shapes(tensors: list[torch.Tensor]) -> str:
    dense = [t for t in tensors if not getattr(t, "is_nested", False)][:_SHAPES_IN_A_NAME]
    dtypes = [str(t.dtype).removeprefix("torch.") for t in dense[:1] if t.dtype != torch.float32]
    return "_".join([*("x".join(map(str, tensor.shape)) or "1" for tensor in dense), *dtypes])
