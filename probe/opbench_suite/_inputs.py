"""Makes the input tensors for the operators in the built-in suite's tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

T = TypeVar("T")

SIZES = ("small", "medium", "large")
# A size for accelerators that exceeds any L2 cache. Shapes taken from models have other names.
HUGE = "huge"


@dataclass
class Inputs:
    """Makes one case's tensors, with its size, dtype, layout and device.

    For the sizes in SIZES, values are drawn on the CPU and then moved to the device.
    """

    size: str
    sides: tuple[int, int, int]
    dtype: torch.dtype
    layout: str
    device: str
    grad: bool
    distinct: bool
    _placed: int = 0

    @property
    def n(self) -> int:
        """The side of a square matrix at this size. Images have about n * n elements too."""
        if self.size in SIZES:
            return self.pick(*self.sides)
        return 8192 if self.sides[-1] >= 1024 else 4096

    @property
    def channels(self) -> int:
        return self.pick(2, 16, 32)

    @property
    def options(self) -> dict[str, Any]:
        """The `dtype` and `device` keywords, for an operator that takes no input tensor."""
        return {"dtype": self.dtype, "device": self.device}

    def pick(self, small: T, medium: T, large: T) -> T:
        return (small, medium, large)[SIZES.index(self.size) if self.size in SIZES else -1]

    def by_device(self, on_the_cpu: T, on_an_accelerator: T) -> T:
        return on_the_cpu if self.device == "cpu" else on_an_accelerator

    def scaled(self, first: int, *rest: int) -> torch.Tensor:
        """Return a random tensor whose first dimension is 64 times as long on an accelerator."""
        return self.tensor(first * self.by_device(1, 64), *rest)

    def tensor(self, *shape: int, low: float = -1, high: float = 1) -> torch.Tensor:
        """Return a tensor of uniform random values, between `low` and `high` for floats.

        Integers are from 1 to 9, or from -9 to 9 if `low` is negative. With `distinct`, the values
        are a random permutation instead.
        """
        if self.distinct:
            ranks = torch.randperm(math.prod(shape)).view(shape)
            return self.place(ranks / ranks.numel() if self.dtype.is_floating_point else ranks)
        if self.dtype == torch.bool:
            return self.place(torch.rand(shape) < 0.5)
        if self.dtype.is_floating_point:
            # Larger tensors are drawn on the device, since the CPU would take seconds.
            where = {} if self.size in SIZES else self.options
            return self.place(torch.empty(shape, **where).uniform_(low, high))
        return self.place(torch.randint(-9 if low < 0 else 1, 10, shape))

    def vector(self, low: float = -1, high: float = 1) -> torch.Tensor:
        return self.tensor(self.n, low=low, high=high)

    def matrix(self, low: float = -1, high: float = 1) -> torch.Tensor:
        return self.tensor(self.n, self.n, low=low, high=high)

    def positive(self) -> torch.Tensor:
        return self.matrix(0.5, 2)

    def probabilities(self) -> torch.Tensor:
        return self.matrix(0.05, 0.95)

    def complex(self) -> torch.Tensor:
        dtype = torch.promote_types(self.dtype, torch.complex64)
        return self.place(torch.randn(self.n, self.n, dtype=dtype), dtype)

    def image(self, dims: int = 2) -> torch.Tensor:
        return self.tensor(*self.image_shape(dims))

    def image_shape(self, dims: int) -> list[int]:
        """Return the shape of 2 images with `dims` spatial dimensions, each a multiple of 4."""
        side = (self.n**2 / 2 / self.channels) ** (1 / dims)
        return [2, self.channels, *[4 * max(1, round(side / 4))] * dims]

    def weight(self, *shape: int) -> torch.Tensor:
        """Return a layer's weight, scaled so that its output is about as large as its input."""
        bound = math.prod(shape[1:]) ** -0.5
        return self.tensor(*shape, low=-bound, high=bound)

    def definite(self, side: int = 0, batch: Sequence[int] = ()) -> torch.Tensor:
        """Return a symmetric positive definite matrix.

        Its eigenvalues are distinct, range from about 0.4 to 2, and have a product near 1.
        """
        side = side or self.n
        noise = (torch.rand(*batch, side, side) - 0.5) / (4 * side**0.5)
        diagonal = torch.logspace(-1, 1, side, base=2).diag()
        return self.place(noise + noise.transpose(-1, -2) + diagonal)

    def matrices(self) -> list[torch.Tensor]:
        """Return eight matrices that together have as many elements as one `matrix`."""
        # With fewer rows than tensors, _foreach_addcdiv's backward raises IndexError in torch 2.13.
        return [self.tensor(self.n, self.n // 8, low=0.5, high=2) for _ in range(8)]

    def sparse(self) -> torch.Tensor:
        """A coalesced COO matrix, of which about one element in 16 is stored."""
        count = self.n**2 // 16
        indices, values = torch.randint(self.n, (2, count)), 1 + torch.rand(count)
        matrix = torch.sparse_coo_tensor(indices, values, (self.n, self.n), **self.options)
        return matrix.coalesce().requires_grad_(self.grad)

    def mask(self) -> torch.Tensor:
        return (torch.rand(self.n, self.n) < 0.5).to(self.device)

    def indices(self, *shape: int) -> torch.Tensor:
        """Return random indices below `n`, which may repeat."""
        return self.below(self.n, *shape)

    def below(self, bound: int, *shape: int) -> torch.Tensor:
        return torch.randint(bound, shape).to(self.device)

    def permutation(self) -> torch.Tensor:
        """Return `n` distinct indices, for writes whose result would vary if an index repeated."""
        return torch.randperm(self.n).to(self.device)

    def place(self, values: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        """Convert values to the case's dtype, device, layout and `requires_grad`.

        Only the first operand is transposed or strided, and only the second is broadcast. If all
        operands had the same layout, torch would use its fast path for contiguous tensors.
        """
        tensor = values.detach().to(self.device, dtype or self.dtype)
        self._placed += 1
        if (self.layout, self._placed) == ("transposed", 1):
            tensor = tensor.transpose(-1, -2).contiguous().transpose(-1, -2)
        elif (self.layout, self._placed) == ("strided", 1):
            tensor = torch.stack([tensor, tensor], -1)[..., 0]
        elif (self.layout, self._placed) == ("broadcast", 2):
            tensor = tensor[:1].clone()
        elif self.layout == "channels_last" and tensor.dim() > 3:
            tensor = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
        return tensor.detach().requires_grad_(self.grad)


def one(x: Inputs) -> tuple[torch.Tensor]:
    return (x.matrix(),)


def two(x: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
    return x.matrix(), x.matrix()


def along_rows(x: Inputs) -> tuple[torch.Tensor, int]:
    return x.matrix(), 1
