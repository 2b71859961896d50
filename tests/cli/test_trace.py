import gzip
import json
import subprocess
import sys

import pytest
import torch

TRAIN = """\
import os, sys, torch
from beside import SECRET
assert __name__ == "__main__" and sys.argv[1:] == ["--rows", "4", "--output", "x"], sys.argv
os.chdir(os.path.dirname(__file__))
net = torch.nn.Sequential(torch.nn.Embedding(5, 6), torch.nn.Linear(6, 3))
words, labels = torch.tensor([0, 4, 4, 1]), torch.tensor([2, 0, 1, 1])
for _ in range(2):
    loss = torch.nn.functional.cross_entropy(net(words) * torch.tensor(SECRET).item(), labels)
    loss.backward()
torch.nn.functional.scaled_dot_product_attention(*torch.ones(3, 1, 1, 2, 8))
sys.exit(0)
"""


@pytest.fixture
def trace_training(opbench, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/train.py").write_text(TRAIN)
    (tmp_path / "project/beside.py").write_text("SECRET = 8675.25")
    return lambda *flags: opbench(
        "trace", "project/train.py", *flags, "--rows", "4", "--", "--output", "x"
    )


def test_a_script_becomes_a_suite(opbench, trace_training, tmp_path):
    assert "Left out as set-up" in trace_training().stderr
    text = (tmp_path / "train_trace.py").read_text()
    assert "(2, 'aten::addmm'" in text and "uniform_" not in text and "8675" not in text
    listed = opbench("list", "--suite", "train_trace.py", "--format", "json")
    assert {"embedding_dense_backward", "addmm"} <= {row["op"] for row in json.loads(listed.stdout)}

    assert "set-up" not in trace_training("--with-setup").stderr
    assert "uniform_" in (tmp_path / "train_trace.py").read_text()


def test_old_torch_replays_but_cannot_record(opbench, trace_training, old_torch):
    trace_training()
    once = ["--iterations=1", "--warmup-iterations=1"]
    done = opbench("script", "train_trace.py", "--target", old_torch, *once)
    assert "# Name: nll_loss_backward_" in done.stdout
    assert "has no aten::_scaled_dot_product" in done.stdout + done.stderr
    refused = opbench("trace", "project/train.py", "--target", old_torch, status=2)
    assert "needs torch 2" in refused.stderr


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("import torch\ntorch.ones(2)\n{}['k']", 3, "s.py:3: KeyError"),
        ("import sys; sys.exit(1)", 3, "SystemExit: 1"),
        ("import os; os._exit(0)", 3, "left no trace"),
        ("pass", 2, "no operator was recorded"),
    ],
)
def test_a_failed_script_leaves_the_old_trace(opbench, tmp_path, source, status, message):
    (tmp_path / "s.py").write_text(source)
    (tmp_path / "s_trace.py").write_text("# opbench trace: old")
    assert message in opbench("trace", "s.py", status=status).stderr
    assert (tmp_path / "s_trace.py").read_text() == "# opbench trace: old"


@pytest.mark.parametrize(
    ("output", "message"),
    [("s.py", "is not a trace"), ("no/t.py", "cannot be written"), ("t.json", "end in .py")],
)
def test_the_output_is_checked_before_the_script_runs(opbench, tmp_path, output, message):
    (tmp_path / "s.py").write_text("print('ran')")
    done = opbench("trace", "s.py", "--output", output, status=2)
    assert message in done.stderr and not done.stdout


def test_importing_opbench_imports_no_torch():
    code = "import sys, opbench._cli; opbench.trace; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_gzipped_profile_becomes_a_suite(opbench, tmp_path):
    layer, x = torch.nn.Linear(6, 3), torch.ones(4, 6)
    with torch.profiler.profile(record_shapes=True) as profile:
        torch.nn.functional.gelu(layer(x))
    profile.export_chrome_trace(str(tmp_path / "plain.json"))
    (tmp_path / "host.1.pt.trace.json.gz").write_bytes(
        gzip.compress((tmp_path / "plain.json").read_bytes())
    )
    said = opbench("trace", "host.1.pt.trace.json.gz").stderr
    assert "3 calls as 3 cases" in said and "aten::gelu's approximate (1 call)" in said
    listed = opbench("list", "--suite", "host.1.pt.trace_trace.py", "--format", "json")
    assert {row["op"] for row in json.loads(listed.stdout)} == {"t", "addmm", "gelu"}
    assert "has no meaning" in opbench("trace", "plain.json", "--with-setup", status=2).stderr


def test_a_profile_with_no_shapes_is_told_how_to_record_them(opbench, tmp_path):
    with torch.profiler.profile() as profile:
        torch.ones(2) * 2
    profile.export_chrome_trace(str(tmp_path / "p.json"))
    assert "record_shapes=True" in opbench("trace", "p.json", status=2).stderr
    assert not (tmp_path / "p_trace.py").exists()


def test_only_a_comparison_of_a_trace_can_fail_on_a_step(opbench):
    chosen = "--operators=abs", "--fail-on=step"
    assert "opbench trace" in opbench("compare", "current", "current", *chosen, status=2).stderr
    assert "opbench compare" in opbench("run", *chosen, status=2).stderr


def test_a_whole_trace_gets_a_verdict_and_a_part_of_one_does_not(opbench, tmp_path, monkeypatch):
    monkeypatch.setenv("OPBENCH_TIMING__PROCESSES", "2")
    (tmp_path / "s.py").write_text("import torch\nx = torch.ones(128, 128)\n(x @ x).view(-1)")
    opbench("trace", "s.py")
    command = "compare", "current", "current", "--suite=s_trace.py", "--threshold=50"
    assert opbench(*command, "--fail-on=step").stdout.startswith("Your model's step is the same: ")
    rows = json.loads(opbench(*command, "--format=json").stdout)
    assert sum(row["step_share_percent"] for row in rows) == pytest.approx(100)
    assert {row["step_verdict"] for row in rows} == {"same"}
    refused = opbench(*command, "--operators=view", "--fail-on=step", status=2)
    assert "all its cases" in refused.stderr
