import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from opbench_suite._gpu_check import between_marks_us
from opbench_tasks.compare.metrics import MetricResult
from opbench_tasks.tools.doctor import gpu, gpu_checks
from tests.conftest import ROOT

# It runs as from a clone, in a Python that lacks these. A Typer that needs pydantic brings it.
PROGRAM = """
import builtins, sys
sys.modules.update(dict.fromkeys("prefect boto3 cronsim jinja2 httpx duckdb bs4".split()))
def refusing(name, names=None, *more, real=builtins.__import__, **named):
    if name.startswith("pydantic") and (names or {}).get("__name__", "").startswith("opbench"):
        raise ModuleNotFoundError(name)
    return real(name, names, *more, **named)
builtins.__import__ = refusing
from opbench_tasks.tools.doctor import gpu_checks, gpu_speed
gpu_checks._SAMPLED = gpu_speed._COMPARED_CASES = 4
from opbench._cli import main
main()
"""


def check_gpu(folder, *flags, **env):
    command = [sys.executable, "-c", PROGRAM, "check-gpu", *flags]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


def test_agreement_with_another_timer_counts_kernels_over_20_us():
    def status(own_us, theirs_us):
        return gpu_checks.check_agreement("profiler", own_us, theirs_us).status

    theirs = {"small": 5, "large": 100}
    assert [status({"small": 9, "large": us}, theirs) for us in (96, 106)] == ["ok", "failed"]
    assert status({"small": 5}, {"small": 5}) == "failed"


@pytest.mark.parametrize(
    ("unchanged", "launch", "statuses"),
    [
        ("same inconclusive", "same", ["ok", "ok"]),
        ("same faster", "slower", ["failed", "failed"]),
        ("inconclusive", "same", ["failed", "ok"]),
    ],
)
def test_the_check_wants_no_false_alarm_and_the_planted_part_alone(unchanged, launch, statuses):
    rows = [SimpleNamespace(op="kernel", verdict=verdict) for verdict in unchanged.split()]
    verdicts = {"kernel": "slower", "launch": launch}
    metrics = [MetricResult(metric=name, verdict=verdict) for name, verdict in verdicts.items()]
    rows.append(SimpleNamespace(op="planted_kernel", reason="in words", metrics=metrics))
    assert [check.status for check in gpu_checks.check_verdicts(rows)] == statuses


def test_the_profiler_gives_the_kernels_after_each_flush():
    def event(name, start, us, device="CUDA"):
        span = SimpleNamespace(start=start, elapsed_us=lambda: us)
        return SimpleNamespace(name=name, time_range=span, device_type=SimpleNamespace(name=device))

    events = [event("spin_kernel", 0, 200), event("fill", 1, 40), event("spin_kernel", 2, 1)]
    events += [event("sum", 4, 60), event("memset", 3, 2), event("launch", 3, 9, "CPU")]
    assert between_marks_us(events) == [40, 62]


def test_a_step_that_fails_or_hangs_costs_only_itself():
    notes, checks = [], SimpleNamespace()
    [failed] = gpu._attempt("one", lambda: 1 / 0, checks, 60, notes)
    [late] = gpu._attempt("two", lambda: time.sleep(60), checks, 0.1, notes)
    assert (failed.status, late.status) == ("failed", "failed") and "took over" in late.found
    assert "ZeroDivisionError" in notes[0]["traceback"]


@pytest.mark.slow
@pytest.mark.long
def test_the_whole_check_runs_on_the_tests_own_device(tmp_path):
    env = {"PYTHONPATH": str(ROOT / "tests/npu"), "NPU_HAS": "events,sleep"}
    done = check_gpu(tmp_path, "--imports=late_npu", "--format=json", **env)
    statuses = {row["check"]: row["status"] for row in json.loads(done.stdout)}
    # This device's launches are Python's, whose times a busy machine may leave undecided.
    sure = ["card", "3% in the kernel", "device_assert", "out_of_memory", "the suite"]
    sure += ["rank", "second night", "compare"]
    report = json.loads((tmp_path / "opbench-gpu-report.json").read_text())
    [compared] = (step["details"] for step in report["checks"] if step["step"] == "compare")
    assert [statuses[name] for name in sure] == ["ok"] * 8, f"{done.stdout}\n{compared}"
    times = {"rank's time", "that night's time", "compare's time"}
    assert statuses.keys() - sure == {"against itself", "20% in the launch", *times}
    assert report["machine"]["accelerator"] == "Late NPU"
    assert len(report["checks"][-1]["details"]) == 4
    [night] = (step["details"][0] for step in report["checks"] if step["step"] == "second night")
    assert night["seconds_by_side_and_stage"].keys() == {"candidate", "baseline"}
    for stages in night["seconds_by_side_and_stage"].values():
        assert {"start", "load", "build", "blocks"} <= stages.keys()
        assert 0 < max(stages.values()) < night["seconds"]


def test_the_check_says_if_there_is_no_gpu(tmp_path):
    done = check_gpu(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stderr) == (2, "opbench: target 'current' has no cuda device\n")
