"""Grids of configs. A config is a sequence of one-entry dicts, one of which holds its tag."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from opbench_probe.registering import registry


def cross_product_configs(**axes: Iterable[Any]) -> list[Sequence[dict[str, Any]]]:
    """A config for each combination of the axes' values. `tags` is an axis like the others."""
    return generate_configs(**axes, sample_func=cross_product)


def generate_configs(
    *, sample_func: Callable[..., list[Any]], **axes: Iterable[Any]
) -> list[Sequence[dict[str, Any]]]:
    """The configs that `sample_func` draws from a list of entries for each axis."""
    for name, values in axes.items():
        _check_list(name, values)
    return sample_func(*([{name: value} for value in values] for name, values in axes.items()))


def cross_product(*inputs: Iterable[Any]) -> list[tuple[Any, ...]]:
    return list(itertools.product(*inputs))


_cross_product = cross_product_configs  # config_list has a parameter of that name.


def config_list(
    *,
    attr_names: Sequence[str],
    attrs: Iterable[Sequence[Any]],
    tags: Sequence[str],
    cross_product_configs: Mapping[str, Iterable[Any]] | None = None,
    **_ignored: Any,  # Files written for PyTorch's harness pass others, which it drops too.
) -> list[Sequence[dict[str, Any]]]:
    """A config for each row of `attrs`, times each combination of `cross_product_configs`."""
    _check_list("tags", tags)
    combinations = _cross_product(**(cross_product_configs or {}))
    return [
        [*({name: value} for name, value in row.items()), {"tags": "_".join(tags)}, *combination]
        for row in _named_rows(attr_names, attrs)
        for combination in combinations
    ]


def random_sample_configs(
    *,
    probs: Mapping[str, Sequence[float]],
    total_samples: int,
    tags: Sequence[str],
    **axes: Sequence[Any],
) -> list[Sequence[dict[str, Any]]]:
    """So many configs, with each axis drawn by its weights in `probs`. They may repeat."""
    _check_list("tags", tags)
    for name, values in axes.items():
        if len(probs.get(name, ())) != len(values):
            raise ValueError(f"probs needs a weight for each of the {len(values)} values of {name}")
    return [
        [
            *({name: random.choices(values, probs[name])[0]} for name, values in axes.items()),
            {"tags": "_".join(tags)},
        ]
        for _ in range(total_samples)
    ]


def attr_probs(**probs: Sequence[float]) -> dict[str, Sequence[float]]:
    """The `probs` of `random_sample_configs`: for each axis, a weight per value."""
    return probs


def op_list(
    *, attr_names: Sequence[str], attrs: Iterable[Sequence[Any]], **_ignored: Any
) -> list[dict[str, Any]]:
    """Operators that share a benchmark class: rows that hold an `op_name` and an `op_func`."""
    return _named_rows(attr_names, attrs)


def _named_rows(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    named = []
    for row in rows:
        if len(row) > len(names):
            raise ValueError(f"the row {row!r} has more values than attr_names {names!r}")
        named.append(dict(zip(names, row)))
    return named


def _check_list(name: str, values: object) -> None:
    """The harness takes a text for the list of its letters, so the file's other cases still run."""
    advice = f"{name} takes a list of values: write {name}=[{values!r}]"
    if not isinstance(values, Iterable):
        raise TypeError(advice)
    if isinstance(values, str):
        registry.warn(f"{advice}. As it is, each letter counts as one")
