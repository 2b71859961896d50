"""What the commands say of outputs that are wrong, or that cannot be checked."""

import json
import textwrap

from tests.conftest import Repository

QUICK = {
    "OPBENCH_TIMING__PROCESSES": "1",
    "OPBENCH_TIMING__ROUNDS": "3",
    "OPBENCH_COMPARE__MAX_WAVES": "3",
}
GELU = """
import opbench, time, torch, torch.nn.functional as F

@opbench.benchmark({options})
def gelu():
    x = torch.randn(64, 64)
    return {{"exact": lambda: F.gelu(x), "tanh": lambda: F.gelu(x, approximate="tanh")}}
"""


def test_a_wrong_variant_shows_its_time_and_the_tolerance_that_passes_it(opbench, tmp_path):
    (tmp_path / "b.py").write_text(GELU.format(options=""))
    done = opbench("rank", "--suite=b.py", "--format=json", status=1, env=QUICK)
    row = json.loads(done.stdout)[1]
    assert (row["verdict"], row["ratio"]) == ("wrong", None) and row["time_us"] > 0
    assert f"a tolerance of {row['passing_tolerance']:g} would pass it" in row["output_change"]
    said = opbench("rank", "--suite=b.py", f"--tolerance={row['passing_tolerance']}", env=QUICK)
    assert f", tolerance {row['passing_tolerance']:g}" in said.stdout
    assert "0 or more" in opbench("rank", "--suite=b.py", "--tolerance=-1", status=2).stderr


def test_a_check_that_runs_out_of_time_makes_no_variant_wrong(opbench, tmp_path):
    (tmp_path / "b.py").write_text(
        textwrap.dedent("""
        import opbench, time, torch

        @opbench.benchmark
        def f():
            x = torch.ones(8)
            return {"plain": x.sin, "stalls": lambda: (x[0] == 1 or time.sleep(99), x.sin())[1]}
        """)
    )
    said = opbench("rank", "--suite=b.py", env=QUICK | {"OPBENCH_TIMING__TIMEOUT_S": "8"}).stdout
    assert "(not checked: the check fails: no answer in 8 s" in said.splitlines()[0]


def test_time_says_first_that_results_differ(opbench):
    said = opbench("time", "x.sin()", "x.cos()", "--setup=x = torch.rand(8)", env=QUICK).stdout
    assert said.lower().startswith("the results differ") and "differs in 8 of 8 values" in said


def test_a_night_marks_a_variant_that_disagrees(opbench, tmp_path):
    (tmp_path / "b.py").write_text(GELU.format(options=""))
    said = opbench("run", "--suite=b.py", env=QUICK).stdout
    assert said.startswith("Worth a look: 1 variant not agreeing with the reference")
    rows = json.loads(opbench("report", "--format=json").stdout)
    assert [row["case_name"] for row in rows if row["disagreement"]] == ["gelu_tanh"]
    (tmp_path / "b.py").write_text(GELU.format(options="opbench_tolerance={'tanh': 0.001}"))
    assert "agreeing" not in opbench("run", "--suite=b.py", env=QUICK).stdout


GATED = """
import opbench, torch, ops
for name in "unwritten", "record", "hidden", "silent", "reordered":
    def make(name=name):
        x, op = torch.randn(64, 64), getattr(ops, name)
        return lambda: op(x)
    make.__name__ = name
    opbench.benchmark(make)
"""
BEFORE = """
import torch, types
def unwritten(x): return torch.zeros_like(x)
def record(x): return types.SimpleNamespace(y=x.sin())
def hidden(x): return [x.sin()]
def silent(x): x.sin()
def reordered(x): return x.sum(0)
"""


def test_the_gate_passes_no_output_unseen(opbench, tmp_path):
    repository = Repository(tmp_path)
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/b.py").write_text(GATED)
    repository.commit(BEFORE)
    after = BEFORE.replace("zeros_like", "empty_like").replace("y=x.sin()", "y=x.cos()")
    after = after.replace("[x.sin()]", "iter([x.sin()])").replace("x.sum(0)", "x.flip(0).sum(0)")
    (tmp_path / "ops.py").write_text(after)
    command = "compare", "main", ".", "--suite=benchmarks", "--threshold=900"
    env = QUICK | {"OPBENCH_COMPARE__MEMORY_THRESHOLD_PERCENT": "1e6"}
    rows = json.loads(opbench(*command, "--format=json", status=1, env=env).stdout)
    assert {row["op"]: (row["output_check"], row["outcome"]) for row in rows} == {
        "unwritten": ("differs", "finding"),
        "record": ("differs", "finding"),
        "hidden": ("unchecked", "unchecked"),
        "silent": ("unchecked", "checked"),
        "reordered": ("same", "checked"),
    }
    said = opbench(*command, "--operators=silent", env=env).stdout
    assert "the outputs of 1 not checked (no number to compare)" in said.splitlines()[0]
