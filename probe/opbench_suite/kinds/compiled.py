"""The cases that are timed under `torch.compile`. They are few, since each takes seconds."""

from __future__ import annotations

import functools

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import kind, resolve, shapes

compiled = functools.partial(kind, own_mode="compile", backward=False, since="2.1")


def _side(x: Inputs) -> int:
    return x.by_device(256, 4096)


def _rows(x: Inputs) -> torch.Tensor:
    return x.tensor(_side(x), _side(x))


def _normalised(x: Inputs) -> tuple[object, ...]:
    return _rows(x), [_side(x)], x.tensor(_side(x))


def _is_earlier(_: object, __: object, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    return key <= query


def _causal(x: Inputs) -> list[object]:
    length = x.by_device(256, 4096)
    mask = resolve("flex.create_block_mask")(_is_earlier, None, None, length, length, x.device)
    return [*(x.tensor(1, x.by_device(2, 16), length, 64) for _ in "qkv"), {"block_mask": mask}]


compiled("mm", "compiled", lambda x: (_rows(x), _rows(x)))
compiled("bmm", "compiled", lambda x: (x.scaled(8, 128, 128), x.scaled(8, 128, 128)))
compiled("matmul", "compiled", lambda x: (x.scaled(8, 64, 256), x.weight(256, 256)))
compiled("F.linear", "compiled", lambda x: (_rows(x), _rows(x), x.tensor(_side(x))))
compiled("conv2d", "compiled", shapes([2, 32, 28, 28], [32, 32, 3, 3]))
compiled("softmax", "compiled", lambda x: (x.scaled(2, 12, 128, 128), -1))
compiled("sum", "compiled", lambda x: (_rows(x), 1))
compiled("F.layer_norm", "compiled", _normalised)
compiled("F.gelu", "compiled", lambda x: (_rows(x),))
compiled("flex.flex_attention", "compiled_causal", _causal, since="2.6")
