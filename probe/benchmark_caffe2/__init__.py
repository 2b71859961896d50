"""The API for writing Caffe2 benchmarks, with the names that PyTorch's operator_benchmark uses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opbench_probe.importing import caffe2_modules
from opbench_probe.registering.registry import register
from operator_benchmark import numpy_random

__all__ = ["Caffe2BenchmarkBase", "generate_c2_gradient_test", "generate_c2_test"]

_caffe2 = caffe2_modules.load()
_Configs = Sequence[Sequence[Mapping[str, Any]]]


class Caffe2BenchmarkBase:
    """The base class of a Caffe2 benchmark.

    Define `init(self, **config)` to feed the input blobs, and `forward` to return an operator made
    by `core.CreateOperator`. For a gradient test, also define `backward`, which returns one too.
    """

    init: Callable[..., None]
    tensor_index = 0
    _framework = "caffe2"
    _auto_set_calls = 0
    _rehearsing = False  # If True, `init` is being run only to find out the names of the cases.

    def __init__(self) -> None:
        self.args: dict[str, Any] = {}
        self.user_provided_name: str | None = None
        self._device_option("cpu")

    def tensor(self, shapes: Sequence[int], dtype: Any = "float32", device: str = "cpu") -> str:
        """Create a blob of random numbers in [0, 1), cast to a NumPy dtype. Return its name."""
        values = None if self._rehearsing else numpy_random(dtype, *shapes)
        return self.feed_tensor(values, device)

    def feed_tensor(self, tensor: Any, device: str = "cpu") -> str:
        """Create a blob from any value that `workspace.FeedBlob` accepts. Return its name."""
        name = f"blob_{Caffe2BenchmarkBase.tensor_index}"
        Caffe2BenchmarkBase.tensor_index += 1
        if not self._rehearsing:
            _caffe2.workspace.FeedBlob(name, tensor, self._device_option(device))
        return name

    def set_module_name(self, name: str) -> None:
        """Name the operator. The default is the name of the class."""
        self.user_provided_name = name

    def module_name(self) -> str:
        return self.user_provided_name or type(self).__name__

    def test_name(self, **config: Any) -> str:
        """The name of a case, such as `add_M8_N16_devicecpu`."""
        words = (f"{key}{value}" for key, value in config.items())
        return f"{self.module_name()}_{'_'.join(words)}".replace(" ", "")

    def _device_option(self, device: str) -> Any:
        """Return the device's `DeviceOption`, and make it the device that the operator runs on."""
        if device not in ("cpu", "cuda"):
            raise ValueError(f"Caffe2 runs on cpu or cuda, and not on {device!r}")
        self.dev = _caffe2.core.DeviceOption(getattr(_caffe2.protos, device.upper()))
        return self.dev


def generate_c2_test(configs: _Configs, c2_bench_op: type[Caffe2BenchmarkBase]) -> None:
    """Time the operator that `forward` returns, on each config."""
    register(configs, c2_bench_op, "forward")


def generate_c2_gradient_test(configs: _Configs, c2_bench_op: type[Caffe2BenchmarkBase]) -> None:
    """Time the operator that `backward` returns, on each config."""
    register(configs, c2_bench_op, "backward")
