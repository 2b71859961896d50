"""The benchmark class for a call that another harness would have timed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

from opbench_probe.functions.calls import CallBenchmark
from opbench_probe.functions.intercepting import TimedCall
from opbench_probe.resetting.captured import captured

_OURS = ("device", "threads", "tags", "variant")  # A case's values of these names steer opbench.
_A_DIRECTION = re.compile(r"(?<![a-z])(fwd|bwd|fw|bw|fwdbwd|forward|backward)(?![a-z])")


class Foreign(CallBenchmark):
    """Each variant runs its own set-up, in processes of its own."""

    _shares_inputs = _has_an_init = False
    _reaches_rivals = False  # Whether it can make another variant's call while its own is held.
    _are_providers = False  # Its author has said that the variants differ only in who works.

    def take(self, timed: TimedCall) -> None:
        self.choose({self._variant: timed.call}, timed.scopes)
        self._before = timed.before

    def must_agree_with(self, reference: str) -> bool:
        """Even providers may be named for other operators, or for other directions."""
        names = self._variant.lower(), reference.lower()
        homes = torch._C._VariableFunctions, torch.nn.functional
        are_operators = all(any(hasattr(home, name) for home in homes) for name in names)
        directions = {tuple(_A_DIRECTION.findall(name)) for name in names}
        return self._are_providers and not are_operators and len(directions) == 1


def show_values(values: dict[str, Any], shown: Mapping[str, str]) -> None:
    """Replace the values that a config's id was made from by those that readers are to see."""
    device = values["device"]
    values.clear()
    values.update({name: text for name, text in shown.items() if name not in _OURS}, device=device)


def device_of(timed: TimedCall) -> str:
    kinds = (tensor.device.type for tensor in captured(timed.call, timed.scopes))
    return next((kind for kind in kinds if kind not in ("cpu", "meta")), "cpu")
