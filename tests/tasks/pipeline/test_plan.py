import pytest

from opbench_tasks.base.errors import UsageError
from opbench_tasks.pipeline.plan import plan_run
from opbench_tasks.settings.sources import load_settings


def test_a_nightly_keeps_its_names_when_an_init_or_a_file_breaks(
    find_cases, tmp_path, write_benchmark
):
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
        find_cases(files[0], operators=("one",))
