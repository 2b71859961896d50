import random

import pytest
import torch

import operator_benchmark as op_bench
from opbench_probe.suite_files.naming import name_cases


def test_config_list_crosses_its_rows_with_the_further_axes():
    configs = op_bench.config_list(
        attr_names=["M"], attrs=[[1], [2]], cross_product_configs={"k": range(2)}, tags=["a", "b"]
    )
    assert configs == [[{"M": m}, {"tags": "a_b"}, {"k": k}] for m in (1, 2) for k in (0, 1)]


def test_mistakes_in_a_grid_are_named():
    with pytest.raises(TypeError, match=r"write M=\[8\]"):
        op_bench.cross_product_configs(M=8)
    with pytest.raises(ValueError, match="more values than attr_names"):
        op_bench.config_list(attr_names=["M"], attrs=[[1, 2]], tags=["short"])
    with pytest.raises(ValueError, match="has no tag"):
        op_bench.generate_pt_test(op_bench.cross_product_configs(M=[1]), object)


@pytest.mark.parametrize(
    "make",
    [
        lambda n, device: torch.rand(n, n, device=device),
        lambda n, device: torch.rand(n, n).to(device),
        lambda n, device: torch.rand(n, n, device="cpu").cuda(),
        lambda n, device: torch.nn.Linear(n, n).to(device),
    ],
)
def test_naming_needs_neither_the_memory_nor_the_device(declare, make):
    class Huge(op_bench.TorchBenchmarkBase):
        def init(self, n, device):
            self.made = make(n, device)
            self.set_module_name(f"huge_on_{device}")

    named = name_cases(declare(Huge, n=10**8, device="cuda"))  # 40 petabytes.
    assert named.op == "huge_on_cuda"
    assert [case.case_name for case in named.cases] == ["huge_on_cuda_n100000000_cuda"]


def test_naming_falls_back_to_real_values(declare):
    class Valued(op_bench.TorchBenchmarkBase):
        def init(self, device, flag, f):
            self.set_module_name(f"op{torch.ones(1, device=device).item()}")

    config = declare(Valued, device="cuda", flag=True, f=lambda: 0)
    [name] = [case.case_name for case in name_cases(config).cases]
    assert name.startswith("op1.0_cuda_flagTrue_f<function") and name.endswith("<lambda>>")


def test_random_configs_follow_their_weights():
    random.seed(0)
    probs = op_bench.attr_probs(M=[3, 1, 0], N=[1])
    configs = op_bench.random_sample_configs(
        M=[1, 2, 3], N=[4], probs=probs, total_samples=400, tags=["short"]
    )
    assert configs.count([{"M": 1}, {"N": 4}, {"tags": "short"}]) == pytest.approx(300, abs=25)
    assert {config[0]["M"] for config in configs} == {1, 2}
    with pytest.raises(ValueError, match="each of the 2 values of M"):
        op_bench.random_sample_configs(M=[1, 2], probs=probs, total_samples=1, tags=["short"])


def test_the_small_makers_of_values():
    pairs = op_bench.generate_configs(
        M=[1, 2], N=[3, 4], sample_func=lambda *x: [*zip(*x, strict=True)]
    )
    assert pairs == [({"M": 1}, {"N": 3}), ({"M": 2}, {"N": 4})]
    assert op_bench.get_n_rand_nums(1, 99, 5) == op_bench.get_n_rand_nums(1, 99, 5)
    array = op_bench.numpy_random("float16", 2, 3)
    assert (op_bench.shape_to_string(array.shape), array.dtype) == ("2, 3", "float16")
