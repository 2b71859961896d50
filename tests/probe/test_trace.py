import ast
import random
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opbench
import operator_benchmark as op_bench
from opbench_probe.registering.registry import CONFIGS
from opbench_probe.runtime.failures import Unsupported
from opbench_probe.suite_files import naming
from opbench_probe.tracing import checking
from opbench_probe.tracing.recorder import Recorder
from opbench_probe.tracing.replay import find_operator, make_inputs
from opbench_probe.tracing.trace_file import TracedCall
from opbench_probe.workloads import cases


def record(step):
    with Recorder() as recorder:
        step()
    assert not recorder.unwritable
    return [TracedCall(n, op, *ast.literal_eval(text)) for (op, text), n in recorder.calls.items()]


def load(path):
    declared = len(CONFIGS)
    names = runpy.run_path(str(path))
    configs, CONFIGS[declared:] = CONFIGS[declared:], []
    return configs, names["NOT_REPLAYED"]


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def ints(high, *shape):
    return torch.randint(high, shape)


def put(x, where, values):
    x = x.clone()
    x[where] = values
    return x


def bags(mode, last=False, weights=None):
    offsets = torch.tensor([0, 1, 7, 9][: 3 + last])
    options = {"mode": mode, "include_last_offset": last, "per_sample_weights": weights}
    return F.embedding_bag(ints(3, 9), leaf(3, 4), offsets, **options)


MASK = torch.tensor([True, False, False, False, False, True, False])
STEPS = {
    "embedding": lambda: F.embedding(ints(3, 50), leaf(3, 4), max_norm=1.5),
    "bags": lambda: bags("sum") + bags("mean", True) + bags("max") + bags("sum", True, leaf(9)),
    "index": lambda: leaf(2, 9, 3)[ints(2, 40), :, ints(3, 40)],
    "mask": lambda: leaf(3, 7, 5)[:, MASK],
    "mask and index": lambda: leaf(7, 4, 3)[MASK, :, ints(3, 2)],
    "wide mask": lambda: leaf(3, 7, 5)[MASK.expand(3, 7)],
    "put by mask": lambda: put(leaf(3, 7, 5), (slice(None), MASK), leaf(3, 2, 5)),
    "put nothing": lambda: put(leaf(7, 5), MASK & False, leaf(0, 5)),
    "gather": lambda: leaf(40, 2).gather(-1, ints(2, 40, 1).expand(40, 9)),
    "scatter": lambda: leaf(2, 3).scatter_reduce(0, ints(2, 40, 3), leaf(40, 3), "amax"),
    "index_add": lambda: (
        leaf(2, 3).index_add(1, ints(3, 9), leaf(2, 9)).index_select(0, ints(2, 9))
    ),
    "take": lambda: leaf(2, 3).take(ints(6, 40)),
    "losses": lambda: F.cross_entropy(leaf(9, 2, 4, 4), ints(2, 9, 4, 4), label_smoothing=0.1),
    "ctc": lambda: F.ctc_loss(leaf(9, 2, 4), ints(3, 2, 5) + 1, [9, 7], [2, 3]),
    "pools": lambda: F.max_unpool2d(*F.max_pool2d(leaf(2, 3, 6, 6), 2, return_indices=True), 2),
    "masked_scatter": lambda: leaf(3, 7).masked_scatter(MASK, leaf(6)).masked_select(MASK),
    "sorting": lambda: leaf(5, 3).topk(2).values.sort(0).values.max(1).values,
    "repeats": lambda: leaf(2).repeat_interleave(torch.tensor([1, 4]), output_size=5),
    "integers": lambda: leaf(9, 3) * F.one_hot(ints(9, 9) // (ints(2, 9) + 1) % 3, 3),
    "ranges": lambda: F.hardtanh(leaf(9)[2:7], -7, 0) * torch.empty(5).uniform_(1, 9),
    "resizing": lambda: F.interpolate(leaf(1, 2, 4, 4), scale_factor=1.5, mode="bilinear"),
    "complex": lambda: (torch.fft.rfft(leaf(8)) * 3j).abs(),
    "lstm": lambda: nn.LSTM(4, 4)(leaf(3, 2, 4))[0],
    "attention": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)(leaf(2, 3, 8)),
}


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("name", STEPS)
def test_indices_and_masks_replay(name, inference):
    with torch.inference_mode(inference):
        calls = record(STEPS[name] if inference else lambda: STEPS[name]().sum().backward())
    for call in calls * 3:
        positional, keywords = make_inputs(call)
        find_operator(call)(*positional.values(), **keywords)


def test_inputs_have_the_recorded_layout():
    base = torch.randn(4, 6, 8, 8)
    originals = [
        base.contiguous(memory_format=torch.channels_last).bfloat16(),
        base[0, 0, 0].expand(5, 8),
        base.flatten().unfold(0, 6, 2),
        base[:, 1, ::2].mT,
        base[:0],
    ]
    for original in originals:
        (call,) = record(original.neg)
        made = make_inputs(call)[0]["self"]
        assert (made.shape, made.stride()) == (original.shape, original.stride())
        assert made.dtype == original.dtype and ((made > 0.1) & (made < 0.9)).all()


def test_other_data_gives_the_same_trace():
    def step(seed):
        torch.manual_seed(seed)
        x, label = torch.randn(900), ints(800, 1).item() + 2
        a, b = x[:2].tolist()
        (x * a + label).clamp(a, b).masked_fill(x > b, a).pow(b).lerp(x, a)
        torch.where(x < a, b, x).add(x, alpha=a)[label]
        torch.full((3,), a), torch.tensor([a, b]), x[label : label + 9], x.clone().fill_(b)
        torch._foreach_addcdiv_([x], [x], [x], [a]), F.pad(x, (1, 1), value=a)

    assert record(lambda: step(1)) == record(lambda: step(2))


@pytest.mark.parametrize("foreach", [False, True])
def test_steps_of_an_optimizer_merge(foreach):
    weight = leaf(3)
    weight.grad = torch.ones(3)
    optimizer = torch.optim.AdamW([weight], foreach=foreach)
    optimizer.step()
    calls = record(lambda: [optimizer.step() for _ in range(3)])
    assert calls and all(call.calls % 3 == 0 for call in calls)


def test_a_training_step_is_undisturbed_and_becomes_cases(tmp_path):
    def train(around):
        torch.manual_seed(0)
        random.seed(0)
        net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.ReLU(True))
        x = torch.randn(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
        with torch.autocast("cpu"), around:
            for _ in range(2):
                net(x).sum().backward()
        return net[0].weight.grad.tolist(), torch.rand(1).item(), random.random()

    assert train(opbench.trace(tmp_path / "t.py")) == train(torch.enable_grad())
    configs, not_replayed = load(tmp_path / "t.py")
    assert not not_replayed
    described = {config.op_name: cases.build(config).inputs for config in configs}
    assert described["convolution"].startswith("bfloat16[2,3,8,8]")
    assert "convolution_backward" in described and not {"detach", "randn"} & set(described)
    convolution = next(config for config in configs if config.op_name == "convolution")
    assert convolution.op_func.calls_per_step == 2
    assert (
        naming.name_cases(convolution)
        .cases[0]
        .case_name.startswith("convolution_2x3x8x8_4x3x3x3_4_")
    )


def test_compiled_code_is_recorded_eagerly_and_compiles_afterwards(tmp_path):
    graphs = []
    compiled = torch.compile(lambda x: x.sin(), backend=lambda g, _: graphs.append(g) or g)
    x = torch.ones(2)
    with opbench.trace(tmp_path / "t.py"):
        compiled(x)
    compiled(x)
    assert len(graphs) == 1 and [c.op_name for c in load(tmp_path / "t.py")[0]] == ["sin"]


def test_what_cannot_be_replayed_is_listed(tmp_path, capsys):
    @torch.library.custom_op("traced::twice", mutates_args=())
    def twice(x: torch.Tensor, note: str) -> torch.Tensor:
        return x * 2

    path, eye, note = tmp_path / "t.py", torch.eye(30), "'\"\n{calls}é"
    path.write_text("import os\n# opbench trace:\nold")
    with opbench.trace(path):
        (
            eye.to_sparse() @ eye,
            torch.segment_reduce(eye, "sum", lengths=torch.tensor([30])),
            twice(eye, note),
            twice(eye, note),
        )
    configs, not_replayed = load(path)
    listed = {op: (count, reason) for count, op, reason in not_replayed}
    assert listed["aten::mm"] == (1, "a trace cannot store a sparse_coo tensor")
    assert "replaying the call failed" in listed["aten::segment_reduce"][1]
    assert "segment_reduce" not in {config.op_name for config in configs}
    assert listed["traced::twice"][0] == 2
    assert "2 × traced::twice: its cases are skipped until you import" in capsys.readouterr().err
    assert configs[-1].op_func.call.positional["note"] == note
    cases.build(configs[-1])
    assert path.read_text().startswith("import os\n# opbench trace: tracing again")


def test_a_crashing_replay_spares_the_other_calls(monkeypatch):
    crash = "import os, torch; torch.ops.aten.zeros.default = lambda size: os._exit(9); "
    monkeypatch.setattr(checking, "_MAIN", crash + checking._MAIN)
    calls = [TracedCall(1, f"aten::{op}", {"size": [2]}, {}) for op in ("ones", "zeros", "rand")]
    crashed = "replaying the call ended the process with status 9"
    assert checking.failures(calls) == [None, crashed, None]


@pytest.mark.parametrize(
    ("operator", "reason"),
    [("aten::add.new", "has no aten::add.new"), ("absent::op", "import the library that")],
)
def test_a_missing_operator_is_skipped(operator, reason):
    with pytest.raises(Unsupported, match=reason):
        find_operator(TracedCall(1, operator, {}, {}))


def test_the_first_format_is_read_and_ids_ignore_counts(tmp_path):
    def config(count):
        (tmp_path / "t.py").write_text(
            "import operator_benchmark as op_bench\nNOT_REPLAYED = []\n"
            f"op_bench.generate_traced_tests(format=1, calls=[({count}, 'aten::sum', "
            "{'self': ('tensor', 'float32', [2, 3], [1, 2], 'cpu')}, "
            "{'dtype': ('torch', 'float64')})])"
        )
        return load(tmp_path / "t.py")[0][0]

    assert config(1).config_id == config(7).config_id == "c4eddcc6949db3f2"
    assert cases.build(config(1)).call().dtype == torch.float64
    with pytest.raises(ValueError, match="count above 0"):
        config(0)
    with pytest.raises(ValueError, match="upgrade opbench"):
        op_bench.generate_traced_tests(format=2, calls=[])


def test_a_failed_or_empty_body_writes_nothing(tmp_path):
    with pytest.raises(KeyError), opbench.trace(tmp_path / "t.py"):
        raise KeyError(torch.ones(1))
    with pytest.raises(opbench.OpbenchError, match="no operator"), opbench.trace(tmp_path / "t.py"):
        pass
    assert not list(tmp_path.iterdir())


def test_a_slice_with_no_end_hides_its_start():
    x = torch.ones(2000)
    [call] = record(lambda: torch.ops.aten.slice(x, 0, 1237))
    assert (call.positional["start"], call.positional["end"]) == (0, 763)
