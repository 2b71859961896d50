"""Makes a benchmark object from a config."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from opbench_probe.registering.registry import Config
from opbench_probe.runtime.seeding import seed_all


def ready(config: Config, grad_input: int = 0, draw: int = 0) -> Any:
    """Create the config's benchmark object and run its `init`.

    Each value of `draw` seeds different random inputs. Draw 0 gives the inputs that are timed.
    """
    accelerators = config.values.get("device") != "cpu"
    benchmark = instantiate(config, grad_input, accelerators)
    if draw:
        seed_all(f"{config.config_id} {draw}", accelerators)
    initialise(benchmark, config, config.values)
    return benchmark


def instantiate(config: Config, grad_input: int = 0, accelerators: bool = True) -> Any:
    seed_all(config.config_id, accelerators)
    try:
        benchmark = config.benchmark()
    except TypeError as error:
        if hasattr(config.benchmark, "init"):
            raise
        raise TypeError(
            f"a benchmark receives its config in a method named init, not __init__: {error}"
        ) from None
    benchmark._is_backward = config.direction == "backward"
    benchmark._grad_input, benchmark._variant = grad_input, config.variant
    if config.op_name is not None:
        benchmark.set_module_name(config.op_name)
    return benchmark


def initialise(benchmark: Any, config: Config, values: Mapping[str, Any]) -> None:
    operator = {} if config.op_name is None else {"op_func": config.op_func}
    # Copy the values, because configs share lists and `init` may modify them.
    benchmark.init(**copy.deepcopy(values), **operator)
