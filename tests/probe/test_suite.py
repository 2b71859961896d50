import contextlib
import re
from pathlib import Path

import pytest
import torch

from opbench_probe.cases import build
from opbench_probe.failures import Unsupported
from opbench_probe.loading import load
from opbench_probe.naming import name_cases
from opbench_probe.tensors import tensors_in
from opbench_suite._grids import operators
from opbench_tasks.plan.suite import suite_files

UPSTREAM_UNARY = Path(__file__).parents[3] / "shared/seeds/003_8c7d682c2e2c141d.txt"
CONFIGS = [config for file in suite_files([]) for config in load(file) if config.device == "cpu"]
CONFIGS = [config for config in CONFIGS if config.framework == "pytorch"]
SHORT = [(config, name_cases(config)) for config in CONFIGS if config.tag == "short"]
OPS = sorted({named["op"] for _, named in SHORT})


@pytest.mark.parametrize("op", OPS)
def test_each_case_runs_and_stays_finite(op):
    for config, named in SHORT:
        for grad_input in range(len(named["names"]) if named["op"] == op else 0):
            work = build(config, grad_input)
            for _ in range(3):
                if work.restore:
                    work.restore()
                outputs = tensors_in(work.call())
                # rand gives an exact 0 once in 16 million, where log has a pole.
                assert outputs and all((~t.isfinite()).sum() <= 1 for t in outputs)
            in_place = op.endswith("_") and config.direction == "forward"
            assert (work.restore is not None) == in_place


@pytest.mark.parametrize("op", OPS)
def test_each_operator_compiles_with_torchscript(op):
    for config in {c.direction: c for c, named in SHORT[::-1] if named["op"] == op}.values():
        eager, scripted = (tensors_in(_once(build(config, 0, mode))) for mode in ("eager", "jit"))
        assert [(t.shape, t.dtype) for t in scripted] == [(t.shape, t.dtype) for t in eager]


def _once(work):
    if work.restore:
        work.restore()
    return work.call()


def test_every_operator_that_has_a_backward_is_timed_in_it():
    with_backward = {named["op"] for config, named in SHORT if config.direction == "backward"}
    assert set(OPS) - with_backward == {"arange", "argsort", "logical_and", "long", "unique"}
    for op in operators(["argsort", "long", "unique"]):
        result = op["op_func"](torch.rand(3, requires_grad=True))
        with contextlib.suppress(RuntimeError):
            result.sum().backward()
            pytest.fail(f"{op['op_name']} has a backward")


def test_operators_and_names():
    wanted = """add add_ addcmul arange baddbmm bmm clamp div div_ gelu index_add_ logical_and mul_
        sub_ topk where"""
    assert set(wanted.split()) <= set(OPS)
    names = {name for _, named in SHORT for name in named["names"]}
    assert {n for n in names if n.startswith("add_M")} == {
        f"add_M64_N64_K{k}_cpu{variant}"
        for k in (64, 128)
        for variant in ("", "_bwdall", "_bwd1", "_bwd2")
    }
    assert {"abs_M512_N512_cpu", "index_add__M8_N32_K1_dim0_cpu_dtypetorch.float32"} <= names


def test_every_operator_has_long_cases():
    assert {name_cases(config)["op"] for config in CONFIGS if config.tag == "long"} == set(OPS)


@pytest.mark.skipif(not UPSTREAM_UNARY.exists(), reason="needs PyTorch's list of unary operators")
def test_the_unary_operators_are_pytorchs():
    theirs = set(re.findall(r"\['(\w+)', [\w.]+\]", UPSTREAM_UNARY.read_text()))
    assert {config.op_name for config in load("opbench_suite/classic/unary.py")} == theirs


def test_unique_is_the_real_one():
    assert operators(["unique"])[0]["op_func"](torch.tensor([2, 1, 2])).tolist() == [1, 2]


def test_an_operator_that_torch_lacks_is_skipped():
    with pytest.raises(Unsupported, match="has no frobnicate"):
        operators(["frobnicate"])[0]["op_func"](torch.rand(1))
