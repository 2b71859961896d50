import re

import torch

import opbench as api
from opbench_tasks.measure.dealing import Timed
from opbench_tasks.measure.lane import Lane
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.wave import Wave
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.pipeline.plan import plan_run, resume_run
from opbench_tasks.pipeline.shard import open_shard, run_shard
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.store import Store
from opbench_tasks.summary.run import summarise


def test_a_shard_stores_full_rows_once_however_often_it_is_tried(tmp_path, quick):
    timing = quick | {"fix_allocator": False, "lanes": 1}  # So that the batches end in their order.
    settings = load_settings(store=str(tmp_path), operators="abs,log_", device="cpu", timing=timing)
    run_id, store = plan_run(settings).run_id, Store(settings.store)
    with open_shard(settings, run_id, 0) as work:
        work.time_batch(work.batches[0])
        work.time_batch(work.batches[0])
    with open_shard(settings, run_id, 0) as work:
        assert [batch.op for batch in work.batches] == ["log_"]
        work.time_batch(work.batches[0])

    rows = store.read_results(run_id)
    assert [(row["op"], row["direction"], row["restored"]) for row in rows] == [
        ("abs", "forward", False),
        ("abs", "backward", False),
        ("log_", "forward", True),
        ("log_", "backward", False),
    ]
    row = rows[0]
    assert dict(row["params"]) == {"M": "512", "N": "512", "device": "cpu"}
    assert (row["inputs"], row["allocator"]) == ("float32[512,512]", "default")
    assert (row["framework"], row["mode"], row["threads"]) == ("pytorch", "eager", 1)
    assert [len(samples) for samples in row["samples_us"]] == [3, 3]
    assert 1 < row["median_us"] < 20_000  # A megabyte, at between 2 TB/s and 0.1 GB/s.
    assert row["torch_version"] == torch.__version__
    assert row["torch_commit"] == torch.version.git_version
    assert row.pop("compile_s") is None
    may_be_empty = {"error", "launch_us", "accelerator", "accelerator_runtime", "driver", "cpu_mhz"}
    may_be_empty |= {"l2_cache", "tf32", "dropped_rounds", "cudnn_version", "gpu_mhz"}
    may_be_empty |= {"calls_per_step", "flops", "gflop_per_s", "limit_gflop_per_s"}
    assert (row["bytes_moved"], row["peak_bytes"]) == (2 << 20, 1 << 20)
    assert 0.1 < row["gb_per_s"] < 2000 and 1 < row["limit_gb_per_s"] < 2000
    assert {column for column, value in row.items() if value is None} <= may_be_empty


def test_a_batch_that_ends_before_its_turn_is_stored_at_once(tmp_path, add_run, monkeypatch):
    def measure_each(_, jobs):
        measured = Measurement("ok", samples_us=[[1]], threads=1, pinned_cores=[])
        yield Timed(jobs[1], [measured], 1)
        stored.extend(row["op"] for row in store.read_results(run_id))
        yield Timed(jobs[0], [measured], 1)

    monkeypatch.setattr(Wave, "measure_each", measure_each)
    settings, stored = load_settings(store=str(tmp_path), timing={"processes": 1}), []
    run_id = add_run(store := Store(settings.store), {"a": None, "b": None})
    run_shard(settings, run_id, 0)
    assert (stored, len(store.read_results(run_id))) == (["b"], 2)


def test_a_rows_figures_are_those_of_its_measurement(tmp_path, add_run, monkeypatch):
    """Two processes, at 100 and 300 µs, each move 2 MB where the machine can move 40 GB/s."""
    samples = {"samples_us": [[90, 100, 999], [300, 300, 200]], "bytes_moved": 2_000_000}
    more = {"threads": 1, "pinned_cores": [], "first_call_us": 7, "means_us": [150, 450]}
    measured = Measurement("ok", **samples, **more, limit_gb_per_s=40)
    monkeypatch.setattr(Lane, "measure", lambda *_: [measured])
    settings = load_settings(store=str(tmp_path), timing={"processes": 1})
    run_id = add_run(Store(settings.store), {"a": None})
    run_shard(settings, run_id, 0)
    [row] = Store(settings.store).read_results(run_id)
    figures = [row[name] for name in ("median_us", "gb_per_s", "limit_percent", "bound")]
    assert figures == [200, 10, 25, "memory"]
    joined = api.results(settings.store, columns=["mean_us", "median_us", "first_call_us"])
    assert joined.to_numpy().tolist() == [[300, 200, 7]]


WORKS = """
class {}(op_bench.TorchBenchmarkBase):
    def init(self):
        pass
    def forward(self):
        pass
op_bench.generate_pt_test(ONE, {})
"""


def test_a_file_that_stops_importing_is_an_alert(tmp_path, write_benchmark, quick):
    for name in "Stays", "Breaks":
        write_benchmark(tmp_path / f"suite/{name}.py", WORKS.format(name, name))
    timing = quick | {"processes": 1}
    settings = load_settings(store=f"{tmp_path}/s", suite=f"{tmp_path}/suite", timing=timing)

    def night():
        run_id = plan_run(settings).run_id
        run_shard(settings, run_id, 0)
        return finish_run(settings, run_id, {})

    assert night().alerts == []
    write_benchmark(tmp_path / "suite/Breaks.py", "import gone")
    [alert] = night().new_alerts
    assert alert.title.startswith("Breaks_ forward: error: Breaks.py:4: ModuleNotFoundError")


SPINS = """
class Spins(op_bench.TorchBenchmarkBase):
    def init(self):
        __import__("".join("hidden"))
    def forward(self):
        end = time.perf_counter() + {}
        while time.perf_counter() < end:
            pass
op_bench.generate_pt_test(ONE, Spins)
"""


def test_an_edit_that_moves_a_files_time_starts_a_series(tmp_path, write_benchmark, quick):
    settings = load_settings(store=f"{tmp_path}/s", suite=f"{tmp_path}/b.py", timing=quick)
    (tmp_path / "hidden.py").touch()
    headlines = []
    for seconds in 0.0005, 0.005:
        write_benchmark(tmp_path / "b.py", SPINS.format(seconds))
        run_id = plan_run(settings).run_id
        run_shard(settings, run_id, 0)
        headlines.append(summarise(finish_run(settings, run_id, {})).headline)
    assert headlines[0] == "Worth a look: code ran that is not part of the build, 1 new case"
    assert headlines[1].startswith("Worth a look: 1 moved with a changed benchmark file, ")
    [row] = Store(settings.store).read_results(run_id)
    assert re.fullmatch(r"1\+\w{7}", row["benchmark_version"])


GATED = """
class Gated(op_bench.TorchBenchmarkBase):
    def init(self, device):
        pass
    def forward(self):
        pass
if "HAS_CARD" in os.environ:  # As with torch.cuda.is_available().
    grid = op_bench.cross_product_configs(device=["meta"], tags=["short"])
    op_bench.generate_pt_test(grid, Gated)
"""


def test_a_case_that_only_a_pool_declares_is_timed_there(tmp_path, write_benchmark, monkeypatch):
    suite, timing = str(write_benchmark(tmp_path / "suite/b.py", GATED).parent), {"processes": 1}
    write_benchmark(tmp_path / "suite/c.py", "assert 'HAS_CARD' not in os.environ")
    (tmp_path / "c.toml").write_text("pools.plain.devices = 'cpu'\npools.cards.devices = 'meta'")
    settings = load_settings(tmp_path / "c.toml", store=f"{tmp_path}/s", suite=suite, timing=timing)
    plan = plan_run(settings, workers={})
    assert [(shard.pool, shard.batches) for shard in plan.shards] == [("cards", [])]
    lost = summarise(finish_run(settings, plan.run_id, {0: "no worker"})).headline
    assert lost.startswith("Action needed: nothing was timed, no pool declares all that was asked")

    monkeypatch.setenv("HAS_CARD", "1")
    run_shard(settings, resume_run(settings, plan.run_id).run_id, 0)
    report = finish_run(settings, plan.run_id, {})
    assert [(f.pool, f.case_name, f.status) for f in report.findings] == [
        ("cards", "Gated_meta", "ok")
    ]
    assert (
        summarise(report).headline
        == "Action needed: a file failed to import on a worker, 1 new case"
    )
    assert (
        resume_run(settings, plan.run_id).size
        == Store(settings.store).read_plan(plan.run_id).size
        == 1
    )
