"""Indexing with repeated indices, along inner dimensions, and with the options that matter."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import WITH_BFLOAT16, Arguments, kind

_NODES, _WIDTH = 256, 64
_INDEX = "index=Tensor.__getitem__"


def _edges(x: Inputs) -> int:
    return x.by_device(2048, 1 << 20)


def _into_nodes(x: Inputs, is_expanded: bool) -> tuple[object, ...]:
    """As a graph network adds up its messages. An expanded index has a kernel of its own."""
    index = x.below(_NODES, _edges(x))
    index = index[:, None].expand(-1, _WIDTH) if is_expanded else index
    return x.tensor(_NODES, _WIDTH), 0, index, x.tensor(_edges(x), _WIDTH)


def _reduced(how: str, batch: int) -> Arguments:
    def arguments(x: Inputs) -> tuple[object, ...]:
        source = x.scaled(batch, 256, 32)
        index = x.below(16, *source.shape)
        return x.scaled(batch, 16, 32), 1, index, source, how, {"include_self": False}

    return arguments


def _accumulated(x: Inputs) -> tuple[object, ...]:
    nodes, _, index, messages = _into_nodes(x, is_expanded=False)
    return nodes, [index], messages, True


def _few(x: Inputs) -> tuple[object, ...]:
    return x.tensor(1000), torch.randperm(1000)[:100].to(x.device), x.tensor(100)


def _masked(x: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
    values = x.scaled(256, 256)
    return values, x.below(2, *values.shape).bool()


def _tokens(x: Inputs, **options: object) -> tuple[object, ...]:
    """A quarter of them are padding, and the rest are of few words, as in a text."""
    words = x.below(200, 8, _edges(x) // 32)
    return (words - 50).clamp(min=0) * 20, x.tensor(4096, 128), options


def _weighted_bags(x: Inputs) -> tuple[object, ...]:
    words, table, _ = _tokens(x)
    weights = x.tensor(8, _edges(x) // 32)
    return words, table, {"mode": "sum", "per_sample_weights": weights}


kind("scatter_add", "repeated", lambda x: _into_nodes(x, is_expanded=True))
kind("scatter_reduce", "repeated_amax", _reduced("amax", 32), all_threads=True, since="1.12")
kind("scatter_reduce", "repeated_mean", _reduced("mean", 4), since="1.12")
kind("index_add", "repeated", lambda x: _into_nodes(x, is_expanded=False), dtypes=WITH_BFLOAT16)
kind("index_add", "columns", lambda x: (x.scaled(128, 64), 1, x.below(64, 512), x.scaled(128, 512)))
kind("index_put", "accumulated", _accumulated)
kind("index_put=Tensor.__setitem__", "few", _few, backward=False)
kind("index_put", "masked", lambda x: ((own := _masked(x))[0], [own[1]], x.tensor()))
kind(_INDEX, "masked", _masked)
kind(_INDEX, "pairs", lambda x: (x.tensor(512, 512), (*x.below(512, 2, 16 * _edges(x)),)))
kind(_INDEX, "columns", lambda x: (x.scaled(256, 256), (slice(None), x.below(256, 256))))
kind("index_select", "columns", lambda x: (x.scaled(256, 256), 1, x.below(256, 256)))
kind("index_select", "vector", lambda x: (x.tensor(4096), 0, x.below(4096, 16 * _edges(x))))
kind("gather", "expanded", lambda x: _into_nodes(x, is_expanded=True)[:3])
kind("masked_fill", "scores", lambda x: (x.scaled(8, 128, 128), x.below(2, 128, 128).bool(), -1e4))
kind("F.embedding", "repeated", lambda x: _tokens(x, padding_idx=0))
kind("F.embedding_bag", "weighted", _weighted_bags)
kind("F.embedding_bag", "maximum", lambda x: _tokens(x, mode="max"))
