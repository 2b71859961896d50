"""The suite of verdicts.py: real operators at many sizes, a few with extra work to plant.

A target with PLANT set does the extra work. None of these operators was used to tune the method.
"""

import itertools
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import operator_benchmark as op_bench

Operator = Callable[[torch.Tensor, torch.Tensor], object]

OPERATORS: dict[str, Operator] = {
    "sub": torch.sub,
    "div": torch.div,
    "maximum": torch.maximum,
    "lt": torch.lt,
    "addcmul": lambda a, b: torch.addcmul(a, a, b),
    "lerp": lambda a, b: torch.lerp(a, b, 0.3),
    "neg": lambda a, _: a.neg(),
    "sqrt": lambda a, _: a.sqrt(),
    "tanh": lambda a, _: a.tanh(),
    "gelu": lambda a, _: F.gelu(a),
    "relu": lambda a, _: a.relu(),
    "mean": lambda a, _: a.mean(0),
    "amax": lambda a, _: a.amax(1),
    "cumsum": lambda a, _: a.cumsum(1),
    "log_softmax": lambda a, _: a.log_softmax(1),
    "layer_norm": lambda a, _: F.layer_norm(a, a.shape[1:]),
    "linear": F.linear,
    "stack": lambda a, b: torch.stack([a, b]),
    "flip": lambda a, _: a.flip(0),
    "double": lambda a, _: a.double(),
}
# In rows and columns. Each gives every operator a case.
SIZES = [int(size) for size in os.environ["SIZES"].split()]
SEED = int(os.environ["SEED"])
PLANTED = int(os.environ["PLANTED"])  # Cases of each size of slowdown.
PLANT = "PLANT" in os.environ
CALLS = 20  # One more is 5%, and two more are 10%.
FINE_CALLS = 33  # One more is 3%.
FINE = int(os.environ["FINE"])  # Cases of that slowdown.


class Plain(op_bench.TorchBenchmarkBase):
    def init(self, op: str, size: int, **options: Any) -> None:
        self.inputs = {"a": torch.rand(size, size), "b": torch.rand(size, size)}
        self.op = OPERATORS[op]
        self.set_module_name(op)

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> object:
        return self.op(a, b)


class Again(Plain):
    """For calls of microseconds: of every twenty, one or two run a second time."""

    def init(self, op: str, size: int, **options: Any) -> None:
        super().init(op, size)
        extra = options["extra"] * PLANT
        self.again = itertools.cycle([n % 11 == 0 and n < 11 * extra for n in range(CALLS + extra)])

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> object:
        if next(self.again):
            self.forward(a, b)
        return self.op(a, b)


class Many(Plain):
    """For longer calls, of which a block holds few: each runs the operator twenty times or more."""

    def init(self, op: str, size: int, **options: Any) -> None:
        super().init(op, size)
        self.calls = range(CALLS + options["extra"] * PLANT)

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> None:
        for _ in self.calls:
            self.op(a, b)


class Fine(Many):
    def init(self, op: str, size: int, **options: Any) -> None:
        super().init(op, size, extra=0)
        self.calls = range(FINE_CALLS + PLANT)


def declare(benchmark: type[Plain], **values: Any) -> None:
    grid = {name: [value] for name, value in values.items()}
    op_bench.generate_pt_test(op_bench.cross_product_configs(**grid, tags=["short"]), benchmark)


for number, (op, size) in enumerate(itertools.product(OPERATORS, SIZES)):
    declare(Plain, op=op, size=size, number=number, seed=SEED)
for extra, number in itertools.product((1, 2), range(PLANTED)):
    op = list(OPERATORS)[(number + SEED) % len(OPERATORS)]
    sizes = [size for size in SIZES if size <= max(SIZES) / 4.5]  # Twenty times as long.
    size = sizes[(7 * number + SEED + extra) % len(sizes)]
    declare(Again if size <= 8 else Many, op=op, size=size, extra=extra, number=number, seed=SEED)
for number in range(FINE):  # At these sizes, each call takes over 200 µs.
    op, size = list(OPERATORS)[(number + SEED) % len(OPERATORS)], 160 + 30 * (number % 9)
    declare(Fine, op=op, size=size, fine=True, number=number, seed=SEED)
