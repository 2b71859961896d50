import re
import subprocess
import sys

import pytest
import torch

import operator_benchmark as op_bench
from opbench_probe.naming import name_cases

SCRIPT = """
configs = op_bench.config_list(
    attr_names=["M", "N"], attrs=[[2, 3]], cross_product_configs={"device": ["cpu", "xpu"]},
    tags=["short"])

import functools
scale = functools.cache(lambda: torch.ones(1))

class Add(op_bench.TorchBenchmarkBase):
    def init(self, M, N, device):
        self.a = torch.rand(M, N, device=device, requires_grad=self.auto_set())
        self.b = torch.rand(M, N, device=device, requires_grad=self.auto_set())
        self.set_module_name("add")
        scale()
    def forward(self):
        return self.a + self.b * scale().item()

class Unary(op_bench.TorchBenchmarkBase):
    def init(self, M, N, device, op_func):
        self.inputs = {"x": torch.rand(M, N, device=device, requires_grad=True)}
        self.op_func = op_func
    def forward(self, x):
        return self.op_func(x)

ops = op_bench.op_list(attr_names=["op_name", "op_func"], attrs=[["exp", torch.exp]])
op_bench.generate_pt_test(configs, Add)
op_bench.generate_pt_gradient_test(configs, Add)
op_bench.generate_pt_tests_from_op_list(ops, configs, Unary)
op_bench.generate_pt_gradient_tests_from_op_list(ops, configs, Unary)
bad = [{"op_name": "bad", "op_func": lambda x: 1 / 0}]
op_bench.generate_pt_tests_from_op_list(bad, [[*c, {"tags": "bad"}] for c in configs], Unary)
op_bench.benchmark_runner.main()
assert "prefect" not in sys.modules
"""


@pytest.fixture
def script(tmp_path, write_benchmark):
    command = [sys.executable, write_benchmark(tmp_path / "my_test.py", SCRIPT)]
    return lambda *flags: subprocess.run([*command, *flags], capture_output=True, text=True)


def test_a_script_prints_the_familiar_blocks(script):
    done = script("--iterations", "3")
    assert done.returncode == 0, done.stderr
    rule = "# " + "-" * 40
    expected = f"{rule}\n# PyTorch/Caffe2 Operator Micro-benchmarks\n{rule}\n# Tag : short\n\n"
    for op, suffix, direction in [
        ("add", "", "Forward"),
        *(("add", f"_bwd{n}", "Backward") for n in ("all", 1, 2)),
        ("exp", "", "Forward"),
        ("exp", "", "Backward"),
    ]:
        expected += (
            f"# Benchmarking PyTorch: {op}\n# Mode: Eager\n# Name: {op}_M2_N3_cpu{suffix}\n"
            f"# Input: M: 2, N: 3, device: cpu\n{direction} Execution Time (us) : T\n\n"
        )
    assert re.sub(r"\d+\.\d{3}", "T", done.stdout) == expected
    assert done.stderr.splitlines() == ["# Skipped 6 of the cases: no xpu device"]


def test_a_script_goes_on_after_a_failing_case(script):
    done = script("--tag_filter", "all", "--operators", "bad,exp", "--forward-only")
    assert done.returncode == 3
    assert re.findall("Name: (.*)", done.stdout) == ["exp_M2_N3_cpu"]
    assert re.search(r"bad_M2_N3_cpu failed: my_test.py:\d+: ZeroDivisionError", done.stderr)


def test_a_script_names_the_nearest_operator(script):
    done = script("--operators", "ad")
    assert done.returncode == 2
    assert "unknown operator 'ad'; nearest: add" in done.stderr


def test_config_list_crosses_its_rows_with_the_further_axes():
    configs = op_bench.config_list(
        attr_names=["M"], attrs=[[1], [2]], cross_product_configs={"k": range(2)}, tags=["a", "b"]
    )
    assert configs == [[{"M": m}, {"tags": "a_b"}, {"k": k}] for m in (1, 2) for k in (0, 1)]


def test_mistakes_in_a_grid_are_named():
    with pytest.raises(TypeError, match=r"write device=\['cpu'\]"):
        op_bench.cross_product_configs(device="cpu")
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
    assert named == {"op": "huge_on_cuda", "names": ["huge_on_cuda_n100000000_cuda"]}


def test_naming_falls_back_to_real_values(declare):
    class Valued(op_bench.TorchBenchmarkBase):
        def init(self, device, flag, f):
            self.set_module_name(f"op{torch.ones(1, device=device).item()}")

    config = declare(Valued, device="cuda", flag=True, f=lambda: 0)
    [name] = name_cases(config)["names"]
    assert name.startswith("op1.0_cuda_flagTrue_f<function") and name.endswith("<lambda>>")
