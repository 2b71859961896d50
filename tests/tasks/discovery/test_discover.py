import shutil
from collections import defaultdict

import pytest

from opbench_tasks.base.cases import Selection
from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.discovery.discover import discover
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave
from opbench_tasks.track.pool_run import Result

GOOD = """
import random
from sizes import SIZES

class Good(op_bench.TorchBenchmarkBase):
    def init(self, n, device, **_):
        if n == int(os.environ.get("FAIL_AT", 0)):
            raise ValueError("not today")
        self.set_module_name("good")

configs = op_bench.cross_product_configs(
    n=SIZES, device=["cpu", "cuda"], f=[lambda: 1, lambda: 2], drawn=[random.random()],
    letters=[[{"of": set("abcdef")}]], tags=["short", "long"])
op_bench.generate_pt_test(configs, Good)
"""


@pytest.fixture
def suite(tmp_path, write_benchmark):
    write_benchmark(tmp_path / "a" / "good.py", GOOD)
    (tmp_path / "a" / "sizes.py").write_text("SIZES = [1, 2]")
    return tmp_path / "a"


@pytest.fixture(scope="module")
def wave():
    with open_wave([Target()], Timing(), pinned=False) as wave:
        yield wave


def test_ids_are_unique_and_survive_a_move_a_filter_and_a_failing_init(
    find_cases, suite, monkeypatch
):
    cases = find_cases(suite, tag="all").cases
    assert len({case.case_id for case in cases}) == len(cases) == 16
    assert len({case.case_name for case in cases}) == 4  # The two lambdas read alike.
    assert "0x" not in cases[0].case_name

    moved = shutil.move(suite, suite.with_name("b"))
    monkeypatch.setenv("FAIL_AT", "2")
    again = find_cases(f"{moved}/good.py", devices=("cuda",), operators=("good",)).cases
    assert [(case.case_id, case.case_name) for case in again] == [
        (case.case_id, case.case_name)
        for case in cases
        if (case.device, case.tag) == ("cuda", "short")
    ]


def test_a_collector_doubles_nothing_and_a_namesake_is_kept_apart(find_cases, suite):
    (suite / "all_of_them.py").write_text("import good")
    namesake = shutil.copytree(suite, suite.with_name("b")) / "good.py"
    cases = find_cases(suite, namesake).cases
    assert len({case.case_id for case in cases}) == len(cases) == 16


def test_files_that_fail_to_import_are_named_and_the_rest_planned(
    find_cases, suite, write_benchmark
):
    write_benchmark(suite / "a_raises.py", "\nimport no_such_module")
    write_benchmark(suite / "b_syntax.py", "\n\ndef (")
    write_benchmark(suite / "c_exits.py", "\nsys.exit(4)")
    write_benchmark(suite / "z_segfaults.py", "\nimport ctypes; ctypes.string_at(0)")
    found = find_cases(suite)
    raises, syntax, exits, segfaults = (file.error for file in found.broken_files)
    assert raises.startswith(
        "a_raises.py:5: ModuleNotFoundError: No module named 'no_such_module'. Install it in the"
    )
    assert syntax.startswith("b_syntax.py:6: SyntaxError")
    assert exits == "c_exits.py:5: SystemExit: 4"
    assert "Segmentation fault" in segfaults and 'z_segfaults.py", line 5' in segfaults
    assert len(found.cases) == 8


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"tag": "shrot"}, "unknown tag 'shrot'; nearest: short"),
        ({"devices": ("cdua",)}, "unknown device 'cdua'; nearest: cuda"),
        ({"devices": ("mps",)}, "no case has the tag short and device mps"),
        ({"operators": ("good", "godo")}, "'godo'; nearest: good"),
    ],
)
def test_a_wrong_name_gets_the_nearest(wave, suite, choice, message):
    with pytest.raises(UsageError, match=message):
        discover(wave, Selection(suite=(str(suite),), **choice))


ELSEWHERE = """
class Op(op_bench.TorchBenchmarkBase):
    def init(self, device, op_func=None, name=None):
        if name:
            self.set_module_name(name)

def grid(tag, *devices, **axes):
    return op_bench.cross_product_configs(device=list(devices), tags=[tag], **axes)

op_bench.generate_pt_test(grid("short", "cpu", name=["here"]), Op)
op_bench.generate_pt_test(grid("long", "cpu", "cuda", name=["named"]), Op)
op_bench.generate_pt_test(grid("short", "cuda", name=["named"]), Op)
listed = [{"op_name": "listed", "op_func": abs}]
op_bench.generate_pt_tests_from_op_list(listed, grid("huge", "cpu"), Op)
"""


def test_an_operator_under_another_tag_or_device_says_which(wave, tmp_path, write_benchmark):
    suite = (str(write_benchmark(tmp_path / "elsewhere.py", ELSEWHERE)),)
    operators = ("here", "named", "listed", "her")
    with pytest.raises(UsageError) as raised:
        discover(wave, Selection(operators=operators, devices=("cpu",), suite=suite))
    lacks = "has no case for the tag short and device cpu. It has cases under"
    assert str(raised.value).splitlines() == [
        f"the operator 'named' {lacks} --tag long --device cpu,cuda; --tag short --device cuda",
        f"the operator 'listed' {lacks} --tag huge --device cpu",
        "unknown operator (for the tag short and device cpu) 'her'; nearest: here",
    ]


def test_a_suite_with_nothing_in_it_says_why(find_cases, tmp_path, write_benchmark):
    with pytest.raises(UsageError, match="holds no Python file"):
        suite_files(Selection(suite=(str(tmp_path),)))
    with pytest.raises(UsageError, match="does not exist"):
        suite_files(Selection(suite=(str(tmp_path / "none.py"),)))
    with pytest.raises(
        UsageError, match=r"(?s)does not import in the target .current.*x\.py:4: ZeroDivisionError"
    ):
        find_cases(write_benchmark(tmp_path / "x.py", "1 / 0"))


def test_a_target_without_torch_is_reported_in_its_own_words(find_cases, tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nexec "{Target().interpreter()}" -S "$@"\n')
    wrapper.chmod(0o755)
    with pytest.raises(WorkError, match=r"(?s)target 'bare'.*No module named 'torch'"):
        find_cases(target=Target("bare", str(wrapper)))


RENAMED = """
class {benchmark}(op_bench.TorchBenchmarkBase):
    {attribute}
    def init(self):
        self.set_module_name("{op}")
op_bench.generate_pt_test(ONE, {benchmark})
"""


def test_a_renamed_benchmark_keeps_its_series_and_a_new_version_does_not(
    wave, tmp_path, write_benchmark
):
    renamed = "opbench_renamed = {'new': 'old', 'New': 'Old', 'plus': 'add'}"
    files = {
        "a/old.py": RENAMED.format(benchmark="Old", op="add", attribute=""),
        "b/new.py": RENAMED.format(benchmark="New", op="plus", attribute=renamed),
        "c/old.py": RENAMED.format(benchmark="Old", op="add", attribute="opbench_version = 2"),
    }
    keys = []
    for name, source in files.items():
        (case,) = discover(
            wave, Selection(suite=(str(write_benchmark(tmp_path / name, source)),))
        ).cases
        row = defaultdict(str, vars(case), status="ok")
        keys.append(Result.of(case, None, row, None).series_key)
    assert keys[0] == keys[1] != keys[2]
