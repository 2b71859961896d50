"""The base class of benchmarks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch


class TorchBenchmarkBase(torch.nn.Module):
    """The base class of a benchmark. Define `init(self, **config)` to make inputs, and `forward`.

    `forward` is called with the values of `self.inputs`, in order. A benchmark may instead keep its
    inputs in attributes, and define `forward` without arguments.
    """

    if TYPE_CHECKING:  # Hidden at run time, since TorchScript would reject these annotations.
        init: Callable[..., None]
        inputs: dict[str, Any]
    _traced = False  # If True, TorchScript traces `forward` instead of compiling its source.
    _closes_over_inputs = False  # If True, `forward` takes no argument and calls a closure.
    _naming = False  # If True, `init` is being run only to find out the names of the cases.
    _rehearsing = False  # If True, `_naming` is set and tensors are created on the meta device.

    def __init__(self) -> None:
        super().__init__()
        self.user_given_name: str | None = None
        self._is_backward = False
        self._grad_input = 0  # Which call of `auto_set` returns True, counting from 1; 0 for all.
        self._auto_set_calls = 0

    def auto_set(self) -> bool:
        """Return the value to pass as an input's `requires_grad`.

        If `init` calls this n times, a gradient test gets the cases `bwd1` to `bwdn`, in each of
        which one call returns True, and `bwdall`, in which all do. In a forward test it returns
        False.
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
        """Return the bytes that one call reads and writes, or None if there is no tensor input.

        The default assumes that the call reads each input, and writes one output as large as the
        largest input.
        """
        inputs = getattr(self, "inputs", {}).values()
        sizes = [t.numel() * t.element_size() for t in inputs if isinstance(t, torch.Tensor)]
        return sum(sizes) + max(sizes) if sizes else None

    def test_name(self, **config: Any) -> str:
        """The name of a case, such as `add_M8_N16_cpu`."""
        words = (f"{'' if key == 'device' else key}{value}" for key, value in config.items())
        return f"{self.module_name()}_{'_'.join(words)}".replace(" ", "")
