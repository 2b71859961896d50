"""Files as people have them from PyTorch's operator_benchmark, through each way in."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import opbench as api

SEED = next(Path(__file__).parents[3].glob("shared/seeds/000_*"), None)
LINEAR = """
from pt import configs

class Linear(op_bench.TorchBenchmarkBase):
    def init(self, N):
        self.inputs, self.linear = {"x": torch.rand(N)}, torch.nn.Linear(N, N)
        self.set_module_name("linear")
    def forward(self, x):
        return self.linear(x)
    def test_name(self, **config):
        return "own_" + super().test_name(**config)

op_bench.generate_pt_test(configs.SHORT, Linear)
if __name__ == "__main__":
    op_bench.benchmark_runner.main()
"""
CAFFE2 = """
from caffe2.python import core, workspace
import benchmark_caffe2 as c2
import numpy

class Double(c2.Caffe2BenchmarkBase):
    def init(self, M, device):
        self.x = self.feed_tensor(numpy.ones(M, "float32"), device)
        self.set_module_name("double")
    def forward(self):
        return core.CreateOperator("Scale", self.x, self.x, scale=2.0)

class Unknown(c2.Caffe2BenchmarkBase):
    def init(self, M, device):
        self.x = self.tensor([M], device=device)
    def forward(self):
        return core.CreateOperator("NoSuchOperator", self.x, "y")

configs = op_bench.cross_product_configs(M=[4], device=["cpu"], tags=["short"])
c2.generate_c2_test(configs, Unknown)
c2.generate_c2_test(configs, Double)
if __name__ == "__main__":
    try:
        op_bench.benchmark_runner.main()
    finally:
        if "OLD" in os.environ:
            print([workspace.FetchBlob(name).tolist() for name in workspace.Blobs()])
"""


@pytest.fixture
def checkout(tmp_path, write_benchmark):
    write_benchmark(tmp_path / "pt/linear_test.py", LINEAR)
    configs = 'SHORT = op_bench.cross_product_configs(N=[4], tags=["short"])'
    write_benchmark(tmp_path / "pt/configs.py", configs)
    collector = "from pt import linear_test\nif __name__ == '__main__':\n"
    write_benchmark(tmp_path / "all_test.py", f"{collector} op_bench.benchmark_runner.main()")
    return tmp_path


def stages(opbench, *flags, env=None):
    """A run as another scheduler makes one."""
    env = {"OPBENCH_TIMING__PROCESSES": "1", **(env or {})}
    shards = json.loads(opbench("stage", "plan", "--baseline=none", *flags, env=env).stdout)
    for shard in shards:
        opbench("stage", "shard", shard["run_id"], shard["shard"], env=env)
    opbench("stage", "report", shards[0]["run_id"], env=env)
    return opbench("report").stdout


@pytest.mark.parametrize("module", ["pt.linear_test", "all_test"])
def test_as_a_module(checkout, module):
    output = subprocess.check_output([sys.executable, "-m", module], cwd=checkout, text=True)
    assert re.findall("Name: (.*)", output) == ["own_linear_N4"]


def test_inside_a_checkout_our_harness_is_used(checkout, opbench, old_torch):
    for name in "operator_benchmark", "benchmark_core", "benchmark_caffe2":
        (checkout / f"{name}.py").write_text("raise SystemExit('the other harness')")
    for file, target in ("pt/linear_test.py", old_torch), ("all_test.py", "current"):
        done = opbench("script", "--target", target, file, "--use_jit", "--tag", "all")
        assert "# Mode: JIT\n# Name: own_linear_N4\n" in done.stdout
    listed = opbench("list", "--suite", ".", "--format=json")
    assert [row["case_name"] for row in json.loads(listed.stdout)] == ["own_linear_N4"]
    assert not listed.stderr


def test_a_script_passes_on_how_it_ended(opbench, tmp_path, write_benchmark, checkout):
    assert "is not a file" in opbench("script", "nowhere.py", status=2).stderr
    assert "unknown tag" in opbench("script", "all_test.py", "--tag=x", status=2).stderr
    write_benchmark(tmp_path / "no_main.py", "import pt.linear_test")
    assert opbench("script", "no_main.py").stdout.count("# Name: own_linear_N4") == 1
    write_benchmark(tmp_path / "raises.py", "1 / 0")
    assert "raises.py:4: ZeroDivisionError" in opbench("script", "raises.py", status=3).stderr
    write_benchmark(tmp_path / "aborts.py", "os.abort()")
    assert "signal 6" in opbench("script", "aborts.py", status=3).stderr


@pytest.mark.slow  # It needs a compiler.
def test_modes_are_an_axis_of_a_run(checkout, opbench):
    summary = stages(opbench, "--mode=compile,jit,eager", env={"OPBENCH_SUITE": "pt"})
    rows = api.results(checkout / "opbench-store").set_index("mode")
    assert set(rows["status"]) == {"ok"} and rows["case_id"].nunique() == 3
    assert rows["compile_s"].isna().to_dict() == {"eager": True, "jit": False, "compile": False}
    assert rows["compile_s"]["compile"] > 100 * rows["median_us"]["compile"] / 1e6
    assert "forward (compile)" in summary and "forward (jit)" in summary


@pytest.mark.parametrize(
    ("variable", "flag"),
    [({"TORCHDYNAMO_DISABLE": "1"}, "--use-compile"), ({"PYTORCH_JIT": "0"}, "--use-jit")],
)
def test_a_compiler_switched_off_gives_no_time(checkout, opbench, variable, flag):
    done = opbench("script", "all_test.py", flag, env=variable, status=3)
    assert "NotCompiled" in done.stderr and "Execution Time" not in done.stdout


def test_a_comparison_tells_modes_apart(checkout, opbench, old_torch):
    flags = "--suite=pt", "--mode=jit,compile", "--format=json", "--fail-on=none"
    done = opbench(
        "compare",
        old_torch,
        old_torch,
        *flags,
        env={"OPBENCH_COMPARE__MAX_WAVES": "3", "OPBENCH_TIMING__PROCESSES": "1"},
    )
    rows = {row["mode"]: row for row in json.loads(done.stdout)}
    assert rows["jit"]["ratio"] > 0
    assert rows["compile"]["verdict"] == "skipped"
    assert "has no torch.compile" in rows["compile"]["reason"]


def test_caffe2_as_a_script(opbench, tmp_path, write_benchmark, old_torch):
    write_benchmark(tmp_path / "c2_test.py", CAFFE2)
    done = opbench("script", "c2_test.py", "--target", old_torch, env={"OLD": "1"}, status=3)
    assert "# Benchmarking Caffe2: double\n# Name: double_M4_devicecpu\n" in done.stdout
    assert done.stdout.endswith("[[2.0, 2.0, 2.0, 2.0]]\n")  # Doubled once, after many calls.
    assert re.search("Unknown_M4_devicecpu failed: .*NoSuchOperator", done.stderr)

    [line] = opbench("script", "c2_test.py").stderr.splitlines()
    assert line.startswith("# Skipped 2 of the cases: no Caffe2") and "micromamba create" in line


def test_the_built_in_caffe2_add(opbench, tmp_path, old_torch):
    (tmp_path / "c.toml").write_text(f"targets.old.python = '{old_torch}'")
    flags, env = ("--operators=add", "--device=cpu"), {"OPBENCH_CONFIG": "c.toml"}
    assert "micromamba" not in stages(opbench, *flags, "--target=old", "--track=old", env=env)
    summary = stages(opbench, *flags)
    assert summary.count("micromamba create") == 1 and '"numpy<1.24"' in summary
    rows = api.results(tmp_path / "opbench-store").query("framework == 'caffe2'")
    assert rows.groupby(["track", "status"]).size().to_dict() == {
        ("nightly", "skipped"): 4,
        ("old", "ok"): 4,
    }
    assert "2*float32[64,64,64]" in {*rows.query("direction == 'forward'")["inputs"]}


@pytest.mark.skipif(not SEED, reason="needs PyTorch's benchmark of Caffe2's add")
def test_pytorchs_own_caffe2_add(opbench, tmp_path, old_torch):
    text = SEED.read_text()  # Copied from a web page, with a bar after each line.
    lines = [line for line in text[text.index("from __future__") :].splitlines() if line != "|"]
    source = re.sub(r"(?m)^(def |op_bench.benchmark_runner)", r" \1", "\n".join(lines))
    (tmp_path / "add_test.py").write_text(re.sub(r"(?m)^(self\.|op =|return)", r"  \1", source))
    done = opbench("script", "--target", old_torch, "add_test.py")
    assert re.findall("Name: (.*)", done.stdout) == [
        "add_M8_N16_K32_dtypeint",
        "add_M16_N16_K64_dtypefloat",
        "add_M64_N64_K128_dtypeint",
    ]


def test_a_scripts_outputs_can_be_imported(checkout, opbench):
    log = opbench("script", "all_test.py", "--output-json=a.json", "--use-jit").stdout
    (checkout / "a.log").write_text(log)
    files = "a.log", "a.json", "benchmark_logs", "benchmark-results.json"
    for day, file in enumerate(files, 1):
        opbench(
            "import", file, f"--date=2024-03-0{day}", "--mode=eager" if day != 3 else "--mode=jit"
        )
    rows = api.results(checkout / "opbench-store")
    assert len(rows) == 4 and rows["case_id"].nunique() == 1 and set(rows["mode"]) == {"jit"}
    assert rows["median_us"].max() - rows["median_us"].min() < 0.001
    assert (
        "own_linear_N4 forward (jit), track imported" in opbench("history", "own_linear_N4").stdout
    )
    assert "own_linear_N4" in opbench("report", "--html=site").stdout


def test_a_script_with_no_case_on_this_machine_ends_well(opbench, tmp_path, write_benchmark):
    write_benchmark(tmp_path / "gated.py", "op_bench.generate_pt_test([], int)")
    done = opbench("script", "gated.py", "--tag-filter", "long")
    assert "declares no benchmark on this machine" in done.stderr
