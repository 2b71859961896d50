"""The built-in suite's few cases that are compiled by default."""

import json

import pytest

QUICK = {"OPBENCH_TIMING__PROCESSES": "1", "OPBENCH_TIMING__ROUNDS": "3"}


def modes(opbench, *flags):
    rows = json.loads(
        opbench("list", "--operators=mm", "--device=cpu", "--format=json", *flags).stdout
    )
    return {row["mode"] for row in rows if row["case_name"] == "mm_compiled_cpu"}


def test_they_have_no_other_mode(opbench):
    assert modes(opbench) == modes(opbench, "--mode=eager,compile") == {"compile"}
    assert not modes(opbench, "--mode=jit")


@pytest.mark.slow
@pytest.mark.parametrize(("compiler", "status"), [({}, "ok"), ({"CXX": "/no/compiler"}, "skipped")])
def test_they_run_or_lack_a_compiler(opbench, compiler, status):
    flags = "--operators=flex_attention", "--device=cpu", "--format=json"
    [row] = json.loads(opbench("run", *flags, env=QUICK | compiler).stdout)
    assert (row["mode"], row["status"]) == ("compile", status), row
