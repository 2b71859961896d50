"""Builds lists of configs. A config is a sequence of one-entry dicts, one of which is its tag."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from opbench_probe.registering import registry


def cross_product_configs(**axes: Iterable[Any]) -> list[Sequence[dict[str, Any]]]:
    """Return a config for each combination of the keywords' values, including `tags`."""
    return generate_configs(**axes, sample_func=cross_product)


def generate_configs(
    *, sample_func: Callable[..., list[Any]], **axes: Iterable[Any]
) -> list[Sequence[dict[str, Any]]]:
    """Return the configs that `sample_func` builds from the axes.

    `sample_func` gets one argument for each axis: a list with a dict `{name: value}` for each
    value.
    """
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
    **_ignored: Any,  # PyTorch's operator_benchmark ignores other keywords too.
) -> list[Sequence[dict[str, Any]]]:
    """Return a config for each row of `attrs` and each combination of `cross_product_configs`."""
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
    """Return `total_samples` random configs, which may repeat.

    Each axis's value is drawn with the weights that `probs` gives for that axis.
    """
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
    """Build the `probs` of `random_sample_configs`: for each axis, a weight per value."""
    return probs


def op_list(
    *, attr_names: Sequence[str], attrs: Iterable[Sequence[Any]], **_ignored: Any
) -> list[dict[str, Any]]:
    """List operators that share a benchmark class. Each row has an `op_name` and an `op_func`."""
    return _named_rows(attr_names, attrs)


def _named_rows(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    named = []
    for row in rows:
        if len(row) > len(names):
            raise ValueError(f"the row {row!r} has more values than attr_names {names!r}")
        named.append(dict(zip(names, row)))
    return named


def _check_list(name: str, values: object) -> None:
    """Raise TypeError if an axis's values are not iterable, and warn if they are a string.

    PyTorch's operator_benchmark treats a string as a list of letters. Doing the same lets the
    file's other cases run.
    """
    advice = f"{name} takes a list of values: write {name}=[{values!r}]"
    if not isinstance(values, Iterable):
        raise TypeError(advice)
    if isinstance(values, str):
        registry.warn(f"{advice}. As written, each letter counts as a separate value")
