import pytest
import torch

import operator_benchmark as op_bench
from opbench_probe.workloads.cases import build
from opbench_probe.workloads.compiling import NotCompiled

NEEDS_A_COMPILER = pytest.mark.slow


class InPlace(op_bench.TorchBenchmarkBase):
    def init(self):
        x = torch.full((8,), 3.0, requires_grad=self.auto_set())
        self.inputs = {"x": x.clone(), "factor": 2}

    def forward(self, x, factor: int):
        return x.abs_().mul_(factor).square()


@pytest.mark.parametrize("mode", ["jit", pytest.param("compile", marks=NEEDS_A_COMPILER)])
def test_compiled_calls_repeat_the_eager_work_without_python(declare, mode):
    backward = build(declare(InPlace, backward=True), mode=mode)
    forward = build(declare(InPlace), mode=mode)
    assert forward.compile_s > 0 and backward.compile_s > 0
    for _ in range(3):
        forward.restore()
        assert forward.call().tolist() == [36] * 8
        assert backward.call()[0].tolist() == [24] * 8
    with torch.profiler.profile() as profile:
        forward.call()
    names = {event.name for event in profile.events()}
    assert "forward" in names if mode == "jit" else "aten::square" not in names


def test_eager_has_no_compile_time(declare):
    assert build(declare(InPlace)).compile_s is None


class Ignored(InPlace):
    @torch.jit.ignore
    def part(self, x):
        return x + 1

    def forward(self, x, factor: int):
        return self.part(x)


class WhollyIgnored(InPlace):
    @torch.jit.ignore
    def forward(self, x, factor: int):
        return x + 1


@pytest.mark.parametrize("benchmark", [Ignored, WhollyIgnored])
def test_python_inside_torchscript_is_an_error(declare, benchmark):
    with pytest.raises(NotCompiled, match="Python"):
        build(declare(benchmark), mode="jit")


class Unscriptable(InPlace):
    def forward(self, x, factor: int):
        return x.no_such_method()


def test_each_case_is_scripted_afresh(declare):
    for _ in range(2):
        with pytest.raises(RuntimeError, match="no_such_method"):
            build(declare(Unscriptable, backward=True), mode="jit")


class Broken(InPlace):
    def forward(self, x, factor):
        x = x + 1
        torch._dynamo.graph_break()
        return x + 1


@NEEDS_A_COMPILER
def test_a_graph_break_is_an_error(declare):
    with pytest.raises(Exception, match="graph_break"):
        build(declare(Broken), mode="compile")


@NEEDS_A_COMPILER
def test_a_compiler_that_is_off_is_an_error(declare):
    with torch.compiler.set_stance("force_eager"), pytest.raises(NotCompiled, match="no graph"):
        build(declare(InPlace), mode="compile")


@NEEDS_A_COMPILER
def test_compiling_again_while_timed_is_an_error(declare):
    work = build(declare(InPlace), mode="compile")
    with torch.no_grad(), pytest.raises(Exception, match="compiled again"):
        work.call()
