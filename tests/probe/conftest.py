import pytest
import torch

import operator_benchmark as op_bench
from opbench_probe.registering.registry import CONFIGS


@pytest.fixture
def declare():
    """The config that a benchmark class has for these values."""

    def config(benchmark, backward=False, **values):
        grid = op_bench.cross_product_configs(**{k: [v] for k, v in values.items()}, tags=["short"])
        generate = op_bench.generate_pt_gradient_test if backward else op_bench.generate_pt_test
        generate(grid, benchmark)
        return CONFIGS.pop()

    return config


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On a busy machine, threads that wait for each other make each call many times slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
