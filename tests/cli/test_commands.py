import json
import tomllib
from pathlib import Path

import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings


def test_list_has_cuda_cases_without_a_gpu(opbench):
    listed = opbench("list", "--operators", "add", "--device", "cuda", "--format", "json")
    rows = json.loads(listed.stdout)
    assert len([row for row in rows if "kind" not in row["params"]]) == 8
    assert rows[0]["case_name"] == "add_M64_N64_K64_cuda"
    assert rows[0]["params"] == {"M": "64", "N": "64", "K": "64", "device": "cuda"}
    assert opbench("list", "--operators", "argsort", "--device", "cpu").stdout == (
        "op       device  direction  mode   tag    case_name\n"
        "argsort  cpu     forward    eager  short  argsort_M512_N512_cpu\n"
    )


def test_list_takes_the_built_in_suite_beside_a_file_and_names_its_slips(
    opbench, tmp_path, write_benchmark
):
    source = """
        class Mine(op_bench.TorchBenchmarkBase):
            def __init__(self, M): pass
        op_bench.generate_pt_test(op_bench.cross_product_configs(M=[1], tags=["own"]), Mine)
    """
    write_benchmark(tmp_path / "mine.py", source)
    assert "give --tag one of all, own" in opbench("list", "--suite=mine.py", status=2).stderr
    suites = "--suite=built-in", "--suite=mine.py"
    done = opbench("list", *suites, "--tag=all", "--operators=Mine,unique", "--format=json")
    assert {row["op"] for row in json.loads(done.stdout)} == {"Mine", "unique"}
    assert "a method named init, not __init__" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --tag lnog", "unknown tag 'lnog'; nearest: long"),
        ("run --resume yesterday", "unknown run 'yesterday'"),
        ("run --config c.toml", "unknown key 'tga'; nearest: tag"),
        ("run --config none.toml", "none.toml cannot be read"),
        ("list --operators sigmiod", "'sigmiod'; nearest: sigmoid"),
        ("list --format yaml", "'yaml' is not one of"),
        ("report", "holds no run"),
        ("alerts", "holds no finished run"),
        ("alerts void yesterday", "unknown run 'yesterday'"),
        ("compare current ./nowhere", "is not a program that can be run"),
        ("compare current current --threshold 0", "threshold_percent must be above 0"),
        ("compare current current --fail-on slow", "'slow'; nearest: slower"),
        ("deploy --target nighty", "unknown target 'nighty'"),
        ("stage bisect yesterday --pool opbench-cpo", "nearest: opbench-cpu"),
    ],
)
def test_bad_usage_exits_with_2(opbench, tmp_path, arguments, message):
    (tmp_path / "c.toml").write_text('tga = "long"')
    done = opbench(*arguments.split(), status=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_deploying_needs_a_server_that_answers(opbench, free_port):
    with temporary_settings({PREFECT_API_URL: ""}):
        assert "set PREFECT_API_URL" in opbench("deploy", status=2).stderr
    with temporary_settings({PREFECT_API_URL: (url := f"http://127.0.0.1:{free_port()}/api")}):
        assert url in opbench("deploy", status=3).stderr


def test_help_imports_nothing_heavy(opbench_process):
    imports = opbench_process("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules
    assert not modules & {"torch", "prefect", "pandas", "pyarrow", "boto3", "pydantic", "scipy"}


def test_version_is_that_of_the_package(opbench):
    declared = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert opbench("--version").stdout == f"opbench {declared['project']['version']}\n"


def test_coverage_names_what_is_reached_within_an_operator_and_in_backward(opbench):
    done = opbench("list", "--coverage", "--operators=gelu,add_", "--format=json")
    rows = {row["aten"]: row for row in json.loads(done.stdout)}
    assert [rows[name]["ops"] for name in ("gelu_backward", "add", "mm")] == [
        ["gelu"],
        ["add_"],
        [],
    ]
    assert (rows["mm"]["core"], rows["mm"]["covered"], "add_" in rows) == (True, False, False)
    assert "computes nothing" in rows["sym_size"]["why_not"]
    assert (
        f"dispatch to {sum(row['covered'] for row in rows.values())} of {len(rows)}" in done.stderr
    )
