"""A file of torch's profiler gives the calls that recording the same step does."""

import ast
import json
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.profiler import ExecutionTraceObserver, profile

from opbench_probe.tracing.profiled_calls import ProfiledCalls
from opbench_probe.tracing.profiles import outermost_events
from opbench_probe.tracing.recorder import Recorder
from opbench_probe.tracing.trace_file import TraceError


@pytest.fixture
def files_of(tmp_path):
    def write(step):
        files = {"profile": tmp_path / "p.json", "execution trace": tmp_path / "e.json"}
        observer = ExecutionTraceObserver().register_callback(str(files["execution trace"]))
        with profile(record_shapes=True, execution_trace_observer=observer) as profiled:
            step()
        profiled.export_chrome_trace(str(files["profile"]))
        return files

    return write


def counted(file):
    return ProfiledCalls(outermost_events(file))


def convolutions():
    layers = [nn.Conv2d(3, 4, 3, dilation=2), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)]
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5))
    x, labels = torch.rand(2, 3, 8, 8), torch.tensor([0, 4])
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)

    def step():
        F.cross_entropy(net(x), labels).backward()
        optimizer.step()

    return step


def attention():
    q, words, table = torch.rand(1, 2, 4, 8), torch.tensor([[1, 2]]), torch.rand(9, 8)

    def step():
        y = F.scaled_dot_product_attention(q, q, q, is_causal=True).transpose(1, 2).reshape(4, 16)
        y = torch.cat([F.layer_norm(y, [16]) * 2.5, y], 1).to(torch.bfloat16)
        torch.einsum("ij,jk->ik", y, y.T.contiguous()).masked_fill(
            torch.ones(4, 4, dtype=torch.bool), -torch.inf
        )
        F.embedding(words, table).sum(-1, keepdim=True)

    return step


def under_autocast():
    a, b = torch.rand(2, 4, 4), torch.rand(2, 4, 4)

    def step():
        with torch.autocast("cpu"):
            torch.bmm(a, b)

    return step


@pytest.mark.parametrize("make", [convolutions, attention, under_autocast])
def test_the_calls_are_the_recorders(files_of, make):
    (step := make())()
    with Recorder() as recorder:
        step()
    # No file has the value of a number that stands for a tensor, such as a batch counter's 1.
    expected = {
        (op, text.replace("'other': 1}", "'other': 5}")): n
        for (op, text), n in recorder.calls.items()
    }
    for kind, file in files_of(step).items():
        found = counted(file)
        assert (kind, found.calls, found.unwritable) == (kind, expected, {})


def test_what_only_an_execution_trace_holds_is_guessed_or_named(files_of):
    x, rows = torch.rand(4, 4), torch.tensor([0, 2])
    files = files_of(lambda: (F.gelu(x, approximate="tanh"), x[:, rows], x.to_sparse() * 2))
    lacking, whole = counted(files["profile"]), counted(files["execution trace"])
    assert lacking.guesses == {"aten::gelu's approximate": 1} and not whole.guesses
    assert (
        lacking.unwritable["aten::index", "the profile did not record the argument `indices`"] == 1
    )
    assert "'tanh'" in str(whole.calls) and "aten::index.Tensor" in str(whole.calls)
    for found in lacking, whole:
        assert any(op == "aten::mul" and "sparse" in why for op, why in found.unwritable)


def test_a_list_that_is_too_long_for_a_profile_is_counted_tensor_by_tensor(files_of):
    tensors = [torch.ones(3) for _ in range(40)]
    found = counted(files_of(lambda: torch._foreach_sqrt_(tensors))["profile"])
    assert [(op, calls) for (op, _), calls in found.calls.items()] == [("aten::sqrt_", 40)]


def test_a_call_is_on_the_device_that_its_kernel_ran_on(files_of):
    x = torch.rand(4, 4)
    file = files_of(lambda: (F.linear(x, x), x.exp(), x.double()))["profile"]
    events = json.loads(file.read_text())["traceEvents"]
    ids = {one["name"]: one.get("args", {}).get("External id") for one in events}
    launched = ("kernel", "gemm", "aten::mm"), ("gpu_memcpy", "Memcpy HtoD (Pinned)", "aten::copy_")
    events += [{"cat": c, "name": n, "args": {"External id": ids[by]}} for c, n, by in launched]
    file.write_text(json.dumps(events), encoding="utf-8-sig")
    found = counted(file)
    devices = Counter((op, ast.literal_eval(text)[0]["self"][-1]) for op, text in found.calls)
    assert devices == {("aten::mm", "cuda"): 1, ("aten::t", "cpu"): 1, ("aten::exp", "cpu"): 1}
    assert [op for op, why in found.unwritable if "between devices" in why] == ["aten::_to_copy"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("p.json", b'{"traceEvents": [{"cat": "cpu', "cannot be read as JSON"),
        ("p.json.gz", b'{"traceEvents": []}', "Not a gzipped file"),
        ("p.json", b'{"traceEvents": []}', "holds no operator calls"),
        ("p.json", b'{"results": []}', "neither a profile nor an execution trace"),
        ("p.json", b"7", "neither a profile nor an execution trace"),
        ("p.json", b'{"nodes": [{"id": 1, "inputs": []}]}', "neither a profile nor an execution"),
    ],
)
def test_another_file_gets_its_cause(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TraceError, match=words):
        outermost_events(tmp_path / name)


def test_labels_and_compilations_count_for_nothing(files_of):
    x, weight = torch.rand(4, 4), torch.rand(4, requires_grad=True)
    compiled = torch.compile(lambda a: a @ a, backend="aot_eager")
    weight.grad, optimizer = torch.rand(4), torch.optim.AdamW([weight], fused=True)

    def step():
        with torch.profiler.record_function("Model::forward"):
            compiled(x.roll(1))
        optimizer.step()

    for file in files_of(step).values():
        found = counted(file)
        calls = Counter(op for op, _ in found.calls.elements())
        assert [calls[f"aten::{op}"] for op in ("mm", "roll", "view", "_fused_adamw_")] == [
            1,
            1,
            0,
            1,
        ]
        assert [op for op, _ in found.unwritable] == ["torch.compile"]


def test_an_operator_that_only_asks_for_memory_counts_itself(files_of):
    x = torch.rand(2, 3, 16)
    for file in files_of(lambda: F.max_pool1d(x, 2)).values():
        assert [op for op, _ in counted(file).calls] == ["aten::max_pool1d"]
