import shutil
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.discovery.discover import discover
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.pipeline.plan import plan_run
from opbench_tasks.pipeline.sharding import make_shards
from opbench_tasks.settings.model import Pool
from opbench_tasks.settings.sources import load_settings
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


def find(*suite, target=None, **choice):
    return discover(Selection(suite=tuple(map(str, suite)), **choice), target or Target(), Timing())


@pytest.fixture
def suite(tmp_path, write_benchmark):
    write_benchmark(tmp_path / "a" / "good.py", GOOD)
    (tmp_path / "a" / "sizes.py").write_text("SIZES = [1, 2]")
    return tmp_path / "a"


def test_ids_are_unique_and_survive_a_move_a_filter_and_a_failing_init(suite, monkeypatch):
    cases = find(suite, tag="all").cases
    assert len({case.case_id for case in cases}) == len(cases) == 16
    assert len({case.case_name for case in cases}) == 4  # The two lambdas read alike.
    assert "0x" not in cases[0].case_name

    moved = shutil.move(suite, suite.with_name("b"))
    monkeypatch.setenv("FAIL_AT", "2")
    again = find(f"{moved}/good.py", devices=("cuda",), operators=("good",)).cases
    assert [(case.case_id, case.case_name) for case in again] == [
        (case.case_id, case.case_name)
        for case in cases
        if (case.device, case.tag) == ("cuda", "short")
    ]


def test_a_collector_doubles_nothing_and_a_namesake_is_kept_apart(suite):
    (suite / "all_of_them.py").write_text("import good")
    namesake = shutil.copytree(suite, suite.with_name("b")) / "good.py"
    cases = find(suite, namesake).cases
    assert len({case.case_id for case in cases}) == len(cases) == 16


def test_a_nightly_keeps_its_names_when_an_init_or_a_file_breaks(tmp_path, write_benchmark):
    source = """
    class Named(op_bench.TorchBenchmarkBase):
        def init(self):
            {}, self.auto_set(), self.set_module_name("{}")
    op_bench.generate_pt_gradient_test(ONE, Named)
    """
    files = [write_benchmark(tmp_path / f"{op}.py", source.format(0, op)) for op in ("one", "two")]
    settings = load_settings(
        store=f"{tmp_path}/s", suite=list(map(str, files)), operators="one,two"
    )
    before = list(plan_run(settings).cases())
    write_benchmark(files[0], source.format("1 / 0", "one"))
    write_benchmark(files[1], "import gone")
    assert len(before) == 4 and list(plan_run(settings).cases()) == before
    with pytest.raises(UsageError, match=r"init of Named failed: one.py:\d+: ZeroDivisionError"):
        find(files[0], operators=("one",))


def test_files_that_fail_to_import_are_named_and_the_rest_planned(suite, write_benchmark):
    write_benchmark(suite / "a_raises.py", "\nimport no_such_module")
    write_benchmark(suite / "b_syntax.py", "\n\ndef (")
    write_benchmark(suite / "c_exits.py", "\nsys.exit(4)")
    write_benchmark(suite / "z_segfaults.py", "\nimport ctypes; ctypes.string_at(0)")
    found = find(suite)
    raises, syntax, exits, segfaults = (file.error for file in found.broken_files)
    assert raises == "a_raises.py:5: ModuleNotFoundError: No module named 'no_such_module'"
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
def test_a_wrong_name_gets_the_nearest(suite, choice, message):
    with pytest.raises(UsageError, match=message):
        find(suite, **choice)


def test_a_suite_with_nothing_in_it_says_why(tmp_path, write_benchmark):
    with pytest.raises(UsageError, match="holds no Python file"):
        suite_files([str(tmp_path)])
    with pytest.raises(UsageError, match="does not exist"):
        suite_files([str(tmp_path / "none.py")])
    with pytest.raises(
        UsageError, match=r"(?s)does not import in the target .current.*x\.py:4: ZeroDivisionError"
    ):
        find(write_benchmark(tmp_path / "x.py", "1 / 0"))


def test_a_target_without_torch_is_reported_in_its_own_words(tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nexec "{Target().interpreter()}" -S "$@"\n')
    wrapper.chmod(0o755)
    with pytest.raises(WorkError, match=r"(?s)target 'bare'.*No module named 'torch'"):
        find(target=Target("bare", str(wrapper)))


def case(number, op, device):
    return Case(str(number), "name", op, device, "forward", "short", {}, "file", "config")


@given(
    st.lists(st.tuples(st.sampled_from("abcdefg"), st.sampled_from(["cpu", "cuda", "mps"]))),
    st.integers(1, 4),
)
def test_each_case_lands_in_one_shard_of_its_devices_pool(drawn, count):
    cases = [case(number, *pair) for number, pair in enumerate(drawn)]
    pools = {"c": Pool(devices="cpu", shards=count), "g": Pool(devices="cuda,mps")}
    shards = make_shards(cases, pools, {}, {})
    batches = [(shard.pool, batch) for shard in shards for batch in shard.batches]
    assert sorted(int(c.case_id) for _, b in batches for c in b.cases) == list(range(len(cases)))
    assert all(c.device in pools[pool].devices for pool, b in batches for c in b.cases)
    assert len({batch.number for _, batch in batches}) == len(set(drawn))
    assert [shard.number for shard in shards] == list(range(len(shards)))
    cpu_ops = {op for op, device in drawn if device == "cpu"}
    assert sum(shard.pool == "c" for shard in shards) == min(count, len(cpu_ops))


def test_pools_of_one_device_each_time_it_unless_one_machine_runs_them_all():
    cases, pools = [case(0, "a", "cpu")], dict.fromkeys(["x86", "arm"], Pool(devices="cpu"))
    shards = make_shards(cases, pools, {}, {})
    assert [(s.pool, s.batches[0].number) for s in shards] == [("x86", 0), ("arm", 1)]
    assert [shard.pool for shard in make_shards(cases, pools, {})] == ["x86"]


def test_shards_follow_past_durations_and_the_number_of_workers():
    cases, pools = [case(n, op, "cpu") for n, op in enumerate("abcd")], {"p": Pool(devices="cpu")}

    def shards(workers, **seconds):
        durations_s = {f"p/short/cpu/{op}": s for op, s in seconds.items()}
        made = make_shards(cases, pools, durations_s, {"p": workers})
        return sorted("".join(batch.op for batch in shard.batches) for shard in made)

    assert shards(1) == shards(0) == ["abcd"]
    assert shards(2) == ["ac", "bd"]
    assert shards(2, a=1, b=9, c=1) == ["acd", "b"]
    assert shards(1, a=800, b=800, c=1, d=1) == ["ac", "bd"]  # For a worker that may yet come.
    large = make_shards([case(n, "a", "cpu") for n in range(1000)], pools, {}, {"p": 2})
    assert [len([*shard.cases()]) for shard in large] == [500, 500]


def test_a_device_that_no_pool_takes_is_refused():
    with pytest.raises(UsageError, match="no pool takes the device 'cuda'"):
        make_shards([case(0, "a", "cuda")], {"c": Pool(devices="cpu")}, {})


RENAMED = """
class {benchmark}(op_bench.TorchBenchmarkBase):
    {attribute}
    def init(self):
        self.set_module_name("{op}")
op_bench.generate_pt_test(ONE, {benchmark})
"""


def test_a_renamed_benchmark_keeps_its_series_and_a_new_version_does_not(tmp_path, write_benchmark):
    renamed = "opbench_renamed = {'new': 'old', 'New': 'Old', 'plus': 'add'}"
    files = {
        "a/old.py": RENAMED.format(benchmark="Old", op="add", attribute=""),
        "b/new.py": RENAMED.format(benchmark="New", op="plus", attribute=renamed),
        "c/old.py": RENAMED.format(benchmark="Old", op="add", attribute="opbench_version = 2"),
    }
    lineages = []
    for name, source in files.items():
        (case,) = find(write_benchmark(tmp_path / name, source)).cases
        lineages.append(Result.of(case, None, defaultdict(str, vars(case))).series_key)
    assert lineages[0] == lineages[1] != lineages[2]
