"""Secrets, slips and odd terminals, through the commands."""

import json
import os
import subprocess
import sys

import pytest

import opbench as api

SECRETS = {"HF_TOKEN": "SEKRET_hf", "HOOK": "http://127.0.0.1:9/SEKRET_hook", "DB": "SEKRET_db"}
LEAKING = """
class Leaks(op_bench.TorchBenchmarkBase):
    def init(self, op_func, note):
        self.work = op_func
    def forward(self):
        self.work()
def raises():
    assert os.environ["DATABASE"].startswith("SEKRET") and "HOOK" not in os.environ
    raise RuntimeError(f"401 for {os.environ['HF_TOKEN']} and {os.environ['DATABASE']}")
def dies():
    print(os.environ["HF_TOKEN"], file=sys.stderr, flush=True)
    os._exit(1)
ops = [{"op_name": work.__name__, "op_func": work} for work in (raises, dies)]
configs = op_bench.cross_product_configs(note=[os.environ["HF_TOKEN"]], tags=["short"])
op_bench.generate_pt_tests_from_op_list(ops, configs, Leaks)
"""
CONFIG = """
store = "store"
suite = "suite.py"
target = "t"
timing.processes = 1
targets.t.env.DATABASE = "env:DB"
post.team = { kind = "webhook", url = "env:HOOK", tracks = "never" }
"""
SIMPLE = """
class Neg(op_bench.TorchBenchmarkBase):
    def init(self, n):
        print("µs")
        self.set_module_name("größe")
    def forward(self):
        pass
op_bench.generate_pt_test(op_bench.cross_product_configs(n=[8, 9], tags=["short"]), Neg)
op_bench.generate_pt_test(op_bench.config_list(attr_names=["n"], attrs=[[64]], tags="short"), Neg)
if __name__ == "__main__":
    op_bench.benchmark_runner.main()
"""


def stored_text(folder):
    files = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return str(files) + api.results(folder).to_csv()


def test_no_secret_of_a_case_is_kept_or_shown(opbench, write_benchmark, tmp_path):
    write_benchmark(tmp_path / "suite.py", LEAKING)
    (tmp_path / "c.toml").write_text(CONFIG)
    done = opbench("run", "--config=c.toml", env=SECRETS)
    errors = sorted(api.results(tmp_path / "store").error)
    assert errors[0].endswith("401 for **** and ****") and errors[1].endswith("status 1\n****")
    script = opbench("script", "--config=c.toml", "suite.py", env=SECRETS, status=1)
    assert "401 for **** and ****" in script.stderr
    shown = [done.stdout, done.stderr, script.stdout, script.stderr]
    assert "SEKRET" not in stored_text(tmp_path / "store") + str(shown)


@pytest.mark.slow
def test_a_build_step_gets_no_destinations_secret_and_tells_no_other(opbench, tmp_path):
    (tmp_path / "suite.py").touch()
    (tmp_path / "c.toml").write_text(CONFIG + "targets.t.build = 'set -x; false $HF_TOKEN [$HOOK]'")
    done = opbench("stage", "plan", "--config=c.toml", env=SECRETS, status=3)
    assert "+ false **** []" in done.stderr
    assert "SEKRET" not in stored_text(tmp_path / "store") + done.stderr


def test_a_text_for_a_list_costs_only_its_own_config(opbench, write_benchmark, tmp_path):
    write_benchmark(tmp_path / "suite.py", SIMPLE)
    done = opbench("list", "--suite=suite.py", "--format=json")
    assert [row["case_name"] for row in json.loads(done.stdout)] == ["größe_n8", "größe_n9"]
    assert "suite.py: tags takes a list of values: write tags=['short']" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "way", [["-m", "opbench", "script"], [], ["-m", "opbench", "run", "--suite"]]
)
def test_a_terminal_without_unicode_and_a_closed_pipe_fail_nothing(write_benchmark, tmp_path, way):
    write_benchmark(tmp_path / "suite.py", SIMPLE)
    command = [sys.executable, *way, "suite.py"]
    env = os.environ | {"PYTHONIOENCODING": "ascii", "OPBENCH_TIMING__PROCESSES": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "fail" not in done.stdout + done.stderr
    assert r"gr\xf6\xdfe_n9" in done.stdout
    unread, closed = os.pipe()
    os.close(unread)
    done = subprocess.run(command, cwd=tmp_path, env=env, stdout=closed, stderr=subprocess.PIPE)
    os.close(closed)
    assert done.returncode == 0 and b"Error" not in done.stderr


FUNCTIONS = """
import os, opbench, torch
WORD, TOKEN = os.environ["WORD_PASSWORD"], os.environ["HF_TOKEN"]

@opbench.benchmark(password=[WORD, "plain", TOKEN])
def axis(password):
    x = torch.rand({WORD: 1, "plain": 2, TOKEN: 3}[password])
    return x.sin

@opbench.benchmark
def variants():
    x, y = torch.rand(4, requires_grad=True), torch.rand(5)
    return {WORD: lambda: y.sin(), f"by {TOKEN}": lambda: x.sin(), TOKEN: lambda: x.sin()}

def operator():
    return torch.rand(6).sin
operator.__name__ = WORD
opbench.benchmark(operator)
"""
SCRIPT = """
import os, torch
from torch.utils.benchmark import Timer
for size, label in enumerate([os.environ["WORD_PASSWORD"], os.environ["HF_TOKEN"]], 7):
    Timer("x.sin()", globals={"x": torch.rand(size)}, label=label).timeit(1)
"""
ORDINARY = """
import opbench, torch
from words import NAME

@opbench.benchmark(dtype=[torch.float], layout=["forward"])
def op(dtype, layout):
    x = torch.rand(2)
    return {"pytorch": x.sin}

def other():
    return torch.rand(2).sin
other.__name__ = NAME
opbench.benchmark(other)
"""


@pytest.mark.slow
def test_cases_with_secrets_in_their_names_are_timed_and_keep_none(opbench, tmp_path):
    (tmp_path / "functions.py").write_text(FUNCTIONS)
    (tmp_path / "script.py").write_text(SCRIPT)
    suite = "--suite=functions.py", "--suite=script.py"
    env = {"WORD_PASSWORD": "sunflower", "HF_TOKEN": "SEKRET_hf", "OPBENCH_TIMING__PROCESSES": "1"}
    done = opbench("run", *suite, "--store=store", env=env)
    rows = api.results(tmp_path / "store")
    assert set(rows.status) == {"ok"}
    assert sorted(zip(rows.inputs, rows.case_name, rows.direction, strict=True)) == [
        ("float32[1]", "axis_password****_1of3", "forward"),
        ("float32[2]", "axis_passwordplain", "forward"),
        ("float32[3]", "axis_password****_3of3", "forward"),
        ("float32[4]", "variants_****_3of3", "backward"),
        ("float32[4]", "variants_****_3of3", "forward"),
        ("float32[4]", "variants_by ****", "backward"),
        ("float32[4]", "variants_by ****", "forward"),
        ("float32[5]", "variants_****_1of3", "forward"),
        ("float32[6]", "****_2of2", "forward"),
        ("float32[7]", "****_7_cpu", "forward"),
        ("float32[8]", "****_8_cpu", "forward"),
    ]
    seen = stored_text(tmp_path / "store") + done.stdout + done.stderr
    assert "sunflower" not in seen and "SEKRET" not in seen

    # No id depends on a secret, so none can confirm a guess.
    env |= {"WORD_PASSWORD": "password", "HF_TOKEN": "ANOTHER_hf"}
    listed = json.loads(opbench("list", *suite, "--format=json", env=env).stdout)
    ids = {row["case_id"] for row in listed if row["op"] in ("axis", "****")}
    assert ids <= set(rows.case_id) and len(ids) == 5


def test_a_password_is_masked_although_the_file_has_it_as_a_default(opbench, tmp_path):
    (tmp_path / "b.py").write_text(
        "import opbench, os\n"
        "@opbench.benchmark(key=[os.environ.get('DB_PASSWORD', 'sunflower')])\n"
        "def op(key): return list"
    )
    done = opbench("list", "--suite=b.py", "--format=json", env={"DB_PASSWORD": "sunflower"})
    assert [row["case_name"] for row in json.loads(done.stdout)] == ["op_key****"]
    (tmp_path / "b.py").write_text(
        "import opbench, os\n"
        "@opbench.benchmark\n"
        "def op(): return {os.getenv('DB_PASSWORD', 'sunflower'): list}"
    )
    done = opbench("list", "--suite=b.py", "--format=json", env={"DB_PASSWORD": "sunflower"})
    assert [row["case_name"] for row in json.loads(done.stdout)] == ["op_****"]


def test_passwords_that_are_ordinary_words_change_no_case(opbench, tmp_path):
    (tmp_path / "b.py").write_text(f"{ORDINARY}\n# It works in any environment.\n")
    (tmp_path / "words.py").write_text("NAME = 'softmax'")
    flags = "--suite=b.py", "--operators=op,softmax", "--format=json"
    [case, _] = json.loads(opbench("list", *flags).stdout)
    words = "forward", "float32", "pytorch", "layout", "softmax"
    env = {f"{word}_PASSWORD": word for word in words} | {"OPBENCH_TIMING__PROCESSES": "1"}
    opbench("run", *flags, "--store=store", env=env)
    rows = api.results(tmp_path / "store").set_index("op")
    assert list(rows.status) == ["ok", "ok"] and set(rows.inputs) == {"float32[2]"}
    assert (rows.case_id["op"], rows.case_name["op"]) == (case["case_id"], case["case_name"])
