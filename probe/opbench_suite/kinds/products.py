"""Products that are thin, tall, batched, grouped or in few bits."""

from __future__ import annotations

import torch

from opbench_probe.runtime.failures import Unsupported
from opbench_suite._inputs import Inputs
from opbench_suite._table import BFLOAT16, HALVES, WITH_BFLOAT16, Arguments, kind, shapes


def _linear(rows: list[int], features: int, outputs: int) -> Arguments:
    return lambda x: (x.scaled(*rows, features), x.weight(outputs, features), x.tensor(outputs))


def _batched(batch: int, rows: int, inner: int, columns: int) -> Arguments:
    return lambda x: (x.scaled(batch, rows, inner), x.scaled(batch, inner, columns))


def _einsum(equation: str, *operands: list[int]) -> Arguments:
    return lambda x: (equation, *(x.scaled(*shape) for shape in operands))


def _scores(x: Inputs) -> tuple[object, ...]:
    """As a diffusion model attends to the pixels of its image."""
    return "bid,bjd->bij", *(x.tensor(8, x.by_device(128, 4096), 40) for _ in "qk")


def _of_views(x: Inputs) -> tuple[object, ...]:
    """Queries and keys that are sliced and permuted from one projection."""
    queries, keys, _ = x.scaled(2, 64, 3, 8, 32).permute(2, 0, 3, 1, 4)
    return "bhid,bhjd->bhij", queries, keys


def _wide(x: Inputs) -> list[torch.Tensor]:
    return [x.tensor(*[x.by_device(192, 2048)] * 2) for _ in "ab"]


def _in_float8(x: Inputs, by_row: bool) -> tuple[object, ...]:
    has_a_card = x.device == "cuda" and torch.cuda.is_available()
    if has_a_card and torch.cuda.get_device_capability() < (8, 9):
        raise Unsupported("this card has no float8")
    side = x.by_device(128, 4096)
    left, right = (x.tensor(side, side).to(torch.float8_e4m3fn) for _ in "ab")
    scales = [(side, 1), (1, side)] if by_row else [(), ()]
    factors = [torch.full(shape, 0.5, device=x.device) for shape in scales]
    return left, right.t(), *factors, {"out_dtype": x.dtype}


def _experts(x: Inputs) -> tuple[object, ...]:
    """Eight experts, which get from 1 to 8 parts of the tokens."""
    part, width = x.by_device((8, 64), (256, 2048))
    ends = (torch.arange(1, 9).cumsum(0) * part).to(x.device, torch.int32)
    return x.tensor(36 * part, width), x.weight(8, width, width), ends


def _int8_weights(x: Inputs) -> tuple[object, ...]:
    return x.tensor(4, 1024), x.below(100, 1024, 1024).to(torch.int8), x.tensor(1024)


kind("F.linear", "tall", _linear([65536], 16, 16), more_dtypes=BFLOAT16)  # Float16 overflows.
kind("F.linear", "five_dims", _linear([4, 8, 16, 32], 32, 32))
kind("F.linear", "one_row", shapes([1, 1024], [1024, 1024]), dtypes=WITH_BFLOAT16)
kind("F.linear", "few_rows", shapes([8, 768], [768, 768], [768]), dtypes=WITH_BFLOAT16)
kind("F.linear", "tokens", _linear([2, 64], 256, 1024))

kind("mm", "long_inner", shapes([16, 16384], [16384, 16]))
kind("mm", "short_inner", shapes([512, 4], [4, 512]))
kind("mm", "odd", shapes([255, 257], [257, 253]))
kind("mm", "first_transposed", shapes([256, 256], [256, 256]), layout="transposed")
kind("mm", "wide", _wide, dtypes=HALVES, all_threads=True, backward=False)
kind("mv", "tall", lambda x: (x.scaled(32768, 16), x.tensor(16)))

kind("bmm", "dots", _batched(64, 1, 4096, 1))
kind("bmm", "one_dot", shapes([1, 1, 65536], [1, 65536, 1]))
kind("bmm", "one_row", _batched(8, 1, 1024, 64))
kind("bmm", "tiny", _batched(4096, 3, 3, 3))
kind("bmm", "heads", _batched(12, 64, 64, 64), layout="transposed", dtypes=WITH_BFLOAT16)
kind("matmul", "many", _batched(1536, 8, 32, 8), dtypes=HALVES, all_threads=True, backward=False)
kind("matmul", "folded", lambda x: (x.scaled(8, 64, 128), x.weight(128, 128)))
kind("matmul", "broadcast_heads", lambda x: (x.scaled(2, 8, 64, 64), x.scaled(2, 1, 64, 64)))

kind("einsum", "scores", _scores)
kind("einsum", "heads", _einsum("bqhd,bkhd->bhqk", [2, 64, 8, 32], [2, 64, 8, 32]))
kind("einsum", "views", _of_views)
kind("einsum", "dots", _einsum("bi,bi->b", [1024, 128], [1024, 128]))
kind("einsum", "three", _einsum("bi,bij,bj->b", [256, 32], [256, 32, 32], [256, 32]))
kind("cdist", "euclidean", shapes([256, 64], [256, 64]), more_dtypes=[torch.float64])

_NEW = {"dtypes": BFLOAT16, "more_dtypes": (), "backward": False}
kind("_scaled_mm", "float8", lambda x: _in_float8(x, by_row=False), since="2.8", **_NEW)
kind("_scaled_mm", "float8_by_row", lambda x: _in_float8(x, by_row=True), since="2.8", **_NEW)
kind("_grouped_mm", "experts", _experts, dtypes=BFLOAT16, more_dtypes=(), since="2.9")
kind("_weight_int8pack_mm", "few_rows", _int8_weights, devices=["cpu"], **_NEW)
