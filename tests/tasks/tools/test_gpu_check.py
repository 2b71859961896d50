import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from opbench_tasks.compare.rules import Rules
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.tools.doctor import gpu


def test_agreement_with_do_bench_counts_kernels_over_20_us():
    theirs = {"small": 5, "large": 100}
    statuses = [gpu.check_agreement({"small": 9, "large": us}, theirs).status for us in (96, 106)]
    assert statuses == ["ok", "failed"]
    assert gpu.check_agreement({"small": 5}, {"small": 5}).status == "failed"


@pytest.mark.parametrize(
    ("unchanged", "planted", "statuses"),
    [
        ("same inconclusive", "slower", ["ok", "ok"]),
        ("same faster", "slower inconclusive", ["failed", "failed"]),
        ("inconclusive", "slower", ["failed", "ok"]),
    ],
)
def test_the_check_wants_no_false_alarm_and_every_planted_slowdown(unchanged, planted, statuses):
    rows = [[SimpleNamespace(verdict=v) for v in words.split()] for words in (unchanged, planted)]
    assert [check.status for check in gpu.check_verdicts(dict(enumerate(rows)))] == statuses


def test_the_whole_check_runs_with_the_cpu_for_a_gpu(monkeypatch, quick, tmp_path):
    """A busy CPU cannot show 3%, so the suite's planted call is made a thousand times."""
    source, planted = Path(gpu._suite()).read_text(), '(calls == _MANY and "PLANTED" in os.environ)'
    assert planted in source
    (tmp_path / "check.py").write_text(source.replace(planted, f"1000 * {planted}"))
    monkeypatch.setattr(gpu, "_suite", lambda: str(tmp_path / "check.py"))
    monkeypatch.setattr(gpu, "_RULES", Rules(threshold_percent=300, installation_bias_percent=40))
    timing = Timing(**quick | {"processes": 1}, inspect=False, lock_folder=str(tmp_path))
    checks = gpu.check_gpu(Target(), "cpu", timing, lambda _: {"mm": 1e9})
    assert [(check.check, check.status, check.found) for check in checks] == [
        ("card", "ok", "cpu"),
        ("do_bench, flushed", "failed", "mm -100.0%"),
        ("do_bench, warm", "failed", "mm -100.0%"),
        ("against itself", "ok", "0 false alarms and 6 same, of 6 cases"),
        ("3% slowdown", "ok", "found in 2 of 2 cases"),
    ]


def test_the_check_needs_no_prefect_and_says_if_there_is_no_gpu():
    program = "import sys; sys.modules.update(prefect=None, boto3=None)\n"
    program += "from opbench._cli import main; main()"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", program, "check-gpu"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "opbench: target 'current' has no cuda device\n")
