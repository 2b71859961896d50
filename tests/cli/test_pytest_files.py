"""Tests that were written for pytest-benchmark run as they are."""

import json
import textwrap

import pytest

from tests.conftest import Repository

QUICK = {
    "OPBENCH_TIMING__PROCESSES": "1",
    "OPBENCH_TIMING__ROUNDS": "3",
    "OPBENCH_COMPARE__MAX_WAVES": "3",
}
CONFTEST = """
import os, pathlib, pytest, torch

def pytest_addoption(parser):
    parser.addoption("--sides", default="2,3")

def pytest_generate_tests(metafunc):
    if "side" in metafunc.fixturenames:
        sides = metafunc.config.getoption("sides").split(",")
        metafunc.parametrize("side", [int(side) for side in sides])

@pytest.fixture
def image(side):
    with torch.no_grad():
        yield torch.ones(side, side)

@pytest.fixture(scope="session", autouse=True)
def scratch():
    (folder := pathlib.Path(__file__).with_name(f"scratch{os.getpid()}")).mkdir()
    yield
    folder.rmdir()

collect_ignore = ["test_ignored.py"]

@pytest.fixture
def timed(benchmark):
    return benchmark
"""
TESTS = """
import time, pytest, torch

def test_fixtures(benchmark, image):
    def checked(x, *, factor):
        assert not torch.is_grad_enabled()
        return x * factor
    assert benchmark(checked, image, factor=2).sum() == 2 * image.numel()

class TestSleep:
    @pytest.mark.parametrize("ms", [1, pytest.param(2, marks=pytest.mark.skip(reason="too long"))])
    def test_for(self, timed, ms):
        timed(time.sleep, ms / 1e3)

def test_pedantic(benchmark):
    def setup():
        time.sleep(0.02)
        return ([1],), {}
    benchmark.pedantic(lambda items: items.pop(), setup=setup, rounds=2)

def test_skips_itself(benchmark):
    pytest.importorskip("no_such_module")

def test_fails_after(benchmark):
    assert benchmark(lambda: 1) == 2, "one is not two"

def test_fails_before(benchmark):
    raise KeyError("no input")

@pytest.mark.xfail(reason="a known bug")
def test_expected_to_fail(benchmark):
    assert benchmark(int) == 1

def test_skips_in_its_call(benchmark):
    benchmark(pytest.skip, "not here")

def test_of_another_kind():
    raise SystemExit("this must not run")
"""
GROUPS = """
import time, pytest, torch

pytestmark = [pytest.mark.parametrize("n", [4, 8]), pytest.mark.benchmark(group="double")]

def test_slow(benchmark, n):
    x = torch.rand(n)
    benchmark(lambda: time.sleep(0.002) or x * 2)

def test_fast(benchmark, n):
    x = torch.rand(n)
    benchmark(lambda: x + x)
"""


def write(folder, **files):
    for name, text in files.items():
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.py").write_text(textwrap.dedent(text))


def test_pytest_collects_and_runs_them(opbench, tmp_path):
    write(tmp_path / "perf", conftest=CONFTEST, test_all=TESTS, test_ignored=f"1 / 0{GROUPS}")
    (tmp_path / "pytest.ini").write_text("[pytest]\nlog_file = real.log")
    (tmp_path / "real.log").write_text("real")
    done = opbench("run", "--suite=perf", "--format=json", env=QUICK)
    rows = {row["case_name"]: row for row in json.loads(done.stdout)}
    assert {name: row["status"] for name, row in rows.items()} == {
        "test_fixtures[2]": "ok",
        "test_fixtures[3]": "ok",
        "TestSleep::test_for[1]": "ok",
        "TestSleep::test_for[2]": "skipped",
        "test_pedantic": "ok",
        "test_skips_itself": "skipped",
        "test_fails_after": "error",
        "test_fails_before": "error",
        "test_expected_to_fail": "skipped",
        "test_skips_in_its_call": "skipped",
    }
    assert rows["test_pedantic"]["median_us"] < 1000 < rows["TestSleep::test_for[1]"]["median_us"]
    for name, words in {
        "TestSleep::test_for[2]": "too long",
        "test_skips_itself": "no_such_module",
        "test_fails_after": "one is not two",
        "test_fails_before": "no input",
    }.items():
        assert words in rows[name]["reason"]
    assert {path.name for path in (tmp_path / "perf").iterdir() if path.suffix != ".py"} <= {
        "__pycache__"
    }
    assert (tmp_path / "real.log").read_text() == "real"


def test_a_group_outlives_a_skipped_first_test(opbench, tmp_path):
    skipped = "def test_absent(benchmark, n):\n    pytest.skip('no card')\n\ndef test_slow"
    write(tmp_path, test_groups=GROUPS.replace("def test_slow", skipped))
    flags = "--suite=test_groups.py", "--case=double[4]", "--format=json"
    rows = json.loads(opbench("rank", *flags, env=QUICK).stdout)
    assert [row["verdict"] for row in rows] == ["skipped", "reference", "faster"]


def test_a_group_is_ranked_where_its_parameters_are_the_same(opbench, tmp_path):
    write(tmp_path, test_groups=GROUPS)
    done = opbench("rank", "--suite=test_groups.py", "--format=json", env=QUICK)
    fields = "case_name", "variant", "verdict", "output_check"
    assert [tuple(map(row.get, fields)) for row in json.loads(done.stdout)] == [
        (f"double[{n}]", *rest)
        for n in (4, 8)
        for rest in [("test_slow", "reference", None), ("test_fast", "faster", "same")]
    ]


@pytest.mark.slow
def test_they_gate_a_commit(opbench, tmp_path):
    repository = Repository(tmp_path)
    test = "import ops, torch\ndef test_work(benchmark):\n    benchmark(ops.work, torch.rand(9))"
    repository.write({"benchmarks/test_work.py": test, "conftest.py": "import ops"})
    repository.commit("def work(x): return x.sin()")
    repository.commit("def work(x): return x.cos()")
    flags = "--suite=benchmarks", "--format=json"
    [row] = json.loads(opbench("compare", "HEAD~1", "HEAD", *flags, status=1, env=QUICK).stdout)
    assert (row["case_name"], row["output_check"]) == ("test_work", "differs")


def test_a_class_for_asv_is_named_as_such(opbench, tmp_path):
    write(tmp_path / "perf", sums="class Sums:\n    def time_sum(self):\n        sum(range(9))")
    write(tmp_path / "perf", test_groups=GROUPS, helper="N = 1")
    own_clock = "t = time.perf_counter(); time.sleep(999); print(time.perf_counter() - t)"
    write(tmp_path / "perf", by_hand=f"import json, time\nif __name__ == '__main__': {own_clock}")
    assert "asv" in opbench("list", "--suite=perf/sums.py", status=2).stderr
    lines = opbench("list", "--suite=perf").stderr.splitlines()
    assert [line.removeprefix(f"{tmp_path}/perf/").split(":")[0] for line in lines] == [
        f"{name}.py looks like a benchmark, but declares no case" for name in ("by_hand", "sums")
    ]


def test_a_broken_conftest_is_named(opbench, tmp_path):
    write(tmp_path / "perf", conftest="import no_such_module", test_groups=GROUPS)
    assert "no_such_module" in opbench("list", "--suite=perf", status=2).stderr


SAVING = """
import os, pathlib, pytest, torch

@pytest.mark.parametrize("number", range(3))
def test_save(benchmark, tmp_path, number):
    log = pathlib.Path(os.environ["FOLDERS"], str(os.getpid()))
    earlier = log.read_text().split() if log.exists() else []
    assert not any(map(os.path.exists, earlier))
    log.write_text(" ".join([*earlier, str(tmp_path)]))
    benchmark(torch.save, torch.ones(3), tmp_path / "saved")
"""


def test_what_a_test_has_saved_is_gone_before_the_next(opbench, tmp_path):
    write(tmp_path / "perf", test_saving=SAVING)
    (folders := tmp_path / "folders").mkdir()
    done = opbench("run", "--suite=perf", "--format=json", env=QUICK | {"FOLDERS": str(folders)})
    assert [row["status"] for row in json.loads(done.stdout)] == ["ok"] * 3
    assert max(len(log.read_text().split()) for log in folders.iterdir()) > 1
