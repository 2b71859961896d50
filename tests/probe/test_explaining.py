from types import SimpleNamespace

import pytest
import torch

import operator_benchmark as op_bench
from opbench_probe.base.protocol import OUTSIDE
from opbench_probe.explaining import calls
from opbench_probe.explaining.configuration import configuration
from opbench_probe.explaining.recording import record
from opbench_probe.runtime.failures import Unsupported
from opbench_probe.runtime.profiling import profiled
from opbench_probe.suite_files.loading import load
from opbench_probe.workloads import cases
from opbench_tasks.base.cases import Selection
from opbench_tasks.cause.reproducer import write_script
from opbench_tasks.discovery.suite import suite_files

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OF_VERY_MANY_TENSORS = "unbind", "_fused_adam_", "_fused_adamw_"


class Scaled(op_bench.TorchBenchmarkBase):
    def init(self, rows):
        self.inputs = {"x": torch.rand(64, rows).t(), "y": torch.rand(rows, 64)}

    def forward(self, x, y):
        return x.mul_(y).contiguous()


def script_of(config, kind="slower"):
    lines = record(lambda: lambda: cases.build(config))
    how = {"kind": kind, "threads": torch.get_num_threads(), "call_us": 10}
    return write_script(SimpleNamespace(device="cpu"), lines, **how, notes=["a\nraise SystemExit"])


def operators(work):
    work.reset()
    work.call()
    work.reset()
    return profiled(work.call).operators


@pytest.mark.parametrize("file", [f for f in suite_files(Selection()) if "caffe2" not in f])
@pytest.mark.slow
def test_a_reproducer_makes_the_calls_of_its_case(file):
    short = [c for c in load(file) if (c.device, c.tag) == ("cpu", "short")]
    for config in {(c.op_name, c.benchmark, c.direction): c for c in reversed(short)}.values():
        if config.op_name == "flex_attention":  # Its mask is a function of the benchmark's own.
            with pytest.raises(Unsupported, match="_is_earlier cannot be imported"):
                script_of(config)
            continue
        script = script_of(config)
        assert "op_bench" not in script
        assert len(script.splitlines()) < 120 or config.op_name in OF_VERY_MANY_TENSORS
        # That one makes a call for each distinct index, and the indices are drawn anew.
        tally = set if config.op_name == "embedding_renorm_" else list
        made, wanted = map(operators, (cases.from_script(script), cases.build(config)))
        assert tally(made) == tally(wanted), script


def test_a_reproducer_restores_what_its_call_changes(declare):
    names = {"__name__": "test"}
    exec(script_of(declare(Scaled, rows=4), "wrong"), names)
    outputs = []
    for _ in range(2):
        names["restore"]()
        outputs += [tensor.clone() for tensor in names["call"]().values()]
    assert torch.equal(*outputs)


def test_a_profile_leaves_out_the_restoring(declare):
    tree = calls.profile_calls(cases.build(declare(Scaled, rows=4)), 3).tree
    counts = {name: count for name, (count, _) in tree.items() if "empty" not in name}
    clone = "aten::contiguous > aten::clone"
    assert counts == dict.fromkeys(
        [OUTSIDE, "aten::mul_", "aten::contiguous", clone, f"{clone} > aten::copy_"], 1
    )


def test_a_call_has_the_kernels_that_another_thread_launches():
    def event(name, start, end, kernels=(), device="CPU"):
        return SimpleNamespace(
            name=name,
            time_range=SimpleNamespace(start=start, end=end),
            self_cpu_time_total=end - start,
            device_type=SimpleNamespace(name=device),
            cpu_parent=None,
            kernels=[SimpleNamespace(name=kernel, duration=7) for kernel in kernels],
        )

    events = [event(calls._NOTHING, 0, 1), event("aten::copy_", 95, 96, ["restoring"])]
    for start in 10, 100:
        events += [
            event(calls._CALL, start, start + 50),
            event(calls._CALL, start, 999, (), "CUDA"),
        ]
        events.append(event("MmBackward0", start + 5, start + 9, ["gemm", "gemm"]))
    assert vars(calls.tally(events)) == {
        "tree": {OUTSIDE: [1, 49], "MmBackward0": [1, 4]},
        "kernels": {"gemm": [2, 14]},
    }


@pytest.mark.parametrize(("rows", "resized"), [(4, 1024), (2048, 128)])
def test_resizing_keeps_the_layout(declare, rows, resized):
    x, y = cases.build(declare(Scaled, rows=rows), resize="all").benchmark.inputs.values()
    assert (x.shape, y.shape) == ((resized, 64), (resized, 64))
    assert x.t().is_contiguous() and y.is_contiguous()


def test_the_configuration_is_read():
    found = configuration()
    assert found["CPU capability"] == torch.backends.cpu.get_cpu_capability()
    assert (found["MKL"] != "none") == torch.backends.mkl.is_available()
    assert (found["oneDNN"] != "none") == torch.backends.mkldnn.is_available()
    assert found["BUILD_TYPE"] == "Release" and "-DNDEBUG" in found["CXX_FLAGS"]


def test_build_flags_are_whole_and_spelled_one_way(monkeypatch):
    text = "Build settings: CUDA_FLAGS=-Wall arch=compute_90,code=sm_90, USE_A=1, USE_B=OFF, \n"
    monkeypatch.setattr(torch.__config__, "show", lambda: text)
    assert list(configuration().items())[-3:] == [
        ("CUDA_FLAGS", "arch=compute_90,code=sm_90"),
        ("USE_A", "ON"),
        ("USE_B", "OFF"),
    ]


@pytest.mark.parametrize("rows", [1, 2, 7, 8, 9, 17])
@pytest.mark.parametrize("columns", [3, 1 << 16])
def test_resizing_changes_any_shape_eightfold_or_more(declare, rows, columns):
    class Negated(op_bench.TorchBenchmarkBase):
        def init(self):
            self.inputs = {"x": torch.ones(rows, columns)}

        def forward(self, x):
            return x.neg()

    [elements] = cases.build(declare(Negated), resize="all").input_elements
    few, many = sorted([elements, rows * columns])
    assert many >= 8 * few
