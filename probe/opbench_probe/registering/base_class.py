"""The base class of benchmarks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch


class TorchBenchmarkBase(torch.nn.Module):
    """Subclass it with `init(self, **config)`, which makes the inputs, and `forward`.

    `forward` is called with the values of `self.inputs`, in order. A benchmark may instead keep
    its inputs in attributes and take no arguments.
    """

    if TYPE_CHECKING:  # TorchScript reads a class's annotations, and knows neither of these.
        init: Callable[..., None]
        inputs: dict[str, Any]
    _traced = False  # Whether TorchScript is to trace `forward`, and not to compile its source.
    _closes_over_inputs = False  # Its `forward` takes no argument, and calls a closure.
    _naming = False  # Only the cases' names are wanted,
    _rehearsing = False  # and its tensors are on the meta device.

    def __init__(self) -> None:
        super().__init__()
        self.user_given_name: str | None = None
        self._is_backward = False
        self._grad_input = 0  # Which call of auto_set says yes, from 1; 0 for all of them.
        self._auto_set_calls = 0

    def auto_set(self) -> bool:
        """The value for an input's `requires_grad`.

        With n calls in `init`, a gradient test has the cases `bwdall` and `bwd1` to `bwdn`.
        """
        if not self._is_backward:
            return False
        self._auto_set_calls += 1
        return self._grad_input in (0, self._auto_set_calls)

    def set_module_name(self, name: str) -> None:
        """Name the operator. The default is the name of the class."""
        self.user_given_name = name

    def module_name(self) -> str:
        return self.user_given_name or type(self).__name__

    def get_memory_traffic_bytes(self) -> int | None:
        """What a call reads and writes: by default each input, and an output like the largest."""
        inputs = getattr(self, "inputs", {}).values()
        sizes = [t.numel() * t.element_size() for t in inputs if isinstance(t, torch.Tensor)]
        return sum(sizes) + max(sizes) if sizes else None

    def test_name(self, **config: Any) -> str:
        """The name of a case, such as `add_M8_N16_cpu`."""
        words = (f"{'' if key == 'device' else key}{value}" for key, value in config.items())
        return f"{self.module_name()}_{'_'.join(words)}".replace(" ", "")
