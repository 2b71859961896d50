"""The benchmark class for a call that was written for `do_bench`, `Timer` or pytest-benchmark."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

from opbench_probe.functions.calls import CallBenchmark
from opbench_probe.functions.intercepting import TimedCall
from opbench_probe.resetting.captured import captured

# These names have a meaning to opbench, so a script's variables must not be shown under them.
_RESERVED_NAMES = ("device", "threads", "tags", "variant")
_A_DIRECTION = re.compile(r"(?<![a-z])(fwd|bwd|fw|bw|fwdbwd|forward|backward)(?![a-z])")


class Foreign(CallBenchmark):
    """A call captured from another harness. Each variant makes its inputs in separate processes."""

    _shares_inputs = _has_an_init = False
    # Whether another variant can be built in this process while this one is paused at its call.
    _reaches_rivals = False
    # The script names its variants as providers: implementations of the same computation.
    _are_providers = False

    def take(self, timed: TimedCall) -> None:
        self.choose({self._variant: timed.call}, timed.scopes)
        self._before = timed.before

    def must_agree_with(self, reference: str) -> bool:
        """Say whether this variant and `reference` are meant to compute the same result.

        Only providers are, and not if their names are those of two torch operators ("relu" and
        "gelu") or mention different directions ("fwd" and "bwd").
        """
        names = self._variant.lower(), reference.lower()
        namespaces = torch._C._VariableFunctions, torch.nn.functional
        are_operators = all(
            any(hasattr(namespace, name) for namespace in namespaces) for name in names
        )
        directions = {tuple(_A_DIRECTION.findall(name)) for name in names}
        return self._are_providers and not are_operators and len(directions) == 1


def show_values(values: dict[str, Any], shown: Mapping[str, str]) -> None:
    """Replace a config's `values` in place with those to display, keeping its device.

    The config's id was computed from the old values, and does not change.
    """
    device = values["device"]
    values.clear()
    values.update(
        {name: text for name, text in shown.items() if name not in _RESERVED_NAMES}, device=device
    )


def device_of(timed: TimedCall) -> str:
    kinds = (tensor.device.type for tensor in captured(timed.call, timed.scopes))
    return next((kind for kind in kinds if kind not in ("cpu", "meta")), "cpu")
