"""What a night may bring, against a real Prefect server, its workers and MinIO."""

import subprocess
import time
from collections import Counter

import pytest

from infra.trial_stack import trial_stack

SUITE = """
from pathlib import Path
HERE = Path(__file__).parent
class Step(op_bench.TorchBenchmarkBase):
    def init(self, op_func):
        self.name, self.told = op_func, False
    def forward(self):
        if not self.told:
            self.told = True
            with (HERE / "timed").open("a") as file:
                print(self.name, os.getpid(), file=file)
        while self.name == "b" and (HERE / "hold").exists():
            time.sleep(0.1)
ops = [{"op_name": name, "op_func": name} for name in "abc"]
op_bench.generate_pt_tests_from_op_list(ops, ONE, Step)
"""
CONFIG = """
suite = "suite.py"
timing = { processes = 1, rounds = 3, timeout_s = 600 }
"""


@pytest.fixture(scope="module")
def stack(s3_program, tmp_path_factory, write_benchmark):
    s3_program("minio")
    folder = tmp_path_factory.mktemp("stack")
    with trial_stack(folder, "minio") as stack:
        write_benchmark(folder / "suite.py", SUITE)
        stack.deploy(CONFIG)
        yield stack


class Night:
    """A run that has stored the operator a, and is held in the midst of b."""

    def __init__(self, stack, wait_until, **parameters):
        self.stack = stack
        (stack.folder / "timed").write_text("")
        (stack.folder / "hold").touch()
        self.id = stack.begin(**parameters)
        wait_until(lambda: "b" in self.timed() or stack.flow_run(self.id)["end_time"], 180)
        assert "b" in self.timed(), stack.flow_run(self.id)["state"]["message"]
        self.run_id = stack.flow_run(self.id)["name"]
        self.probe = int((stack.folder / "timed").read_text().split()[-1])

    def release(self):
        (self.stack.folder / "hold").unlink(missing_ok=True)

    def timed(self):
        return Counter((self.stack.folder / "timed").read_text().split()[::2])

    def stored(self):
        return sorted(row["op"] for row in self.stack.rows(self.run_id) if row["status"] == "ok")

    def shards(self):
        return [run["state_type"] for run in self.stack.children(self.id) if run["work_pool_name"]]

    def summary(self):
        [found] = self.stack.objects(f"store/runs/{self.run_id}/summary.md").values()
        return found.decode()


@pytest.fixture
def begin(stack, wait_until):
    yield lambda **parameters: Night(stack, wait_until, **parameters)
    (stack.folder / "hold").unlink(missing_ok=True)
    stack.heal()


@pytest.mark.parametrize("victim", ["shard", "worker"])
def test_what_a_killed_shard_or_worker_left_is_run_again(stack, begin, wait_until, alive, victim):
    night = begin()
    if victim == "worker":
        worker = stack.running()["opbench-cpu"]
        for process in [worker, *worker.children()]:
            process.kill()
    else:
        stack.kill_runs("opbench-cpu")
    wait_until(lambda: not alive(night.probe), timeout_s=10)
    night.release()
    stack.heal()  # The new worker makes the pool look healthy.
    wait_until(lambda: night.shards()[0] == "CRASHED", timeout_s=120)
    assert stack.ended(night.id)["state_type"] == "COMPLETED"
    assert night.shards() == ["CRASHED", "COMPLETED"]
    assert (night.stored(), night.timed()) == (["a", "b", "c"], {"a": 1, "b": 2, "c": 1})


def test_results_wait_on_the_worker_while_s3_is_down(stack, begin, wait_until):
    night = begin()
    stack.kill("s3")
    night.release()
    wait_until(lambda: len([*stack.folder.glob("cache/outbox/*/waiting/*")]) == 2)
    time.sleep(120)  # Past every retry of boto3's, and the silence that means a dead shard.
    stack.heal()
    assert stack.ended(night.id)["state_type"] == "COMPLETED" and night.shards() == ["COMPLETED"]
    assert (night.stored(), night.timed()) == (["a", "b", "c"], {"a": 1, "b": 1, "c": 1})
    assert not [*stack.folder.glob("cache/outbox/*/waiting/*")]


def test_a_run_outlasts_a_restart_of_the_server(stack, begin):
    night = begin()
    stack.kill("prefect")
    stack.heal()
    night.release()
    assert stack.ended(night.id)["state_type"] == "COMPLETED"
    assert (night.stored(), night.timed()["a"]) == (["a", "b", "c"], 1)


def test_a_run_whose_parent_died_is_resumed_by_its_id(stack, begin, wait_until, alive):
    night = begin()
    stack.kill("opbench")
    stack.heal()
    resumed = stack.begin(run_id=night.run_id)
    wait_until(lambda: not alive(night.probe))
    night.release()
    assert stack.ended(resumed)["state_type"] == "COMPLETED"
    assert (night.stored(), night.timed()) == (["a", "b", "c"], {"a": 1, "b": 2, "c": 1})
    assert (stack.flow_run(night.id)["state_type"], night.shards()) == ("CANCELLED", ["CANCELLED"])


def test_a_cancelled_run_stops_its_shards_and_reports_what_it_has(stack, begin, alive):
    night = begin()
    stack.shell(f"prefect flow-run cancel {night.id}")
    assert stack.ended(night.id)["state_type"] == "CANCELLED"
    assert (night.stored(), night.shards(), alive(night.probe)) == (["a"], ["CANCELLED"], False)
    assert night.summary().startswith("# Action needed: 2 missing")
    assert "was cancelled" in night.summary()


def test_a_run_ends_by_its_deadline_and_reports_what_it_has(stack, begin, alive):
    started, night = time.monotonic(), begin(deadline_hours=140 / 3600)
    assert stack.ended(night.id)["state_type"] == "FAILED"
    assert time.monotonic() - started < 140 + 40  # Far from the 600 s that its probe may take.
    assert (night.stored(), alive(night.probe)) == (["a"], False)
    assert night.summary().startswith("# Action needed: 2 missing")
    assert "deadline was reached" in night.summary()


def test_two_runs_at_once_take_turns_on_the_cores(stack, begin, wait_until):
    night = begin()
    other = stack.begin()
    wait_until(lambda: "Waiting for another opbench" in (stack.folder / "opbench.log").read_text())
    night.release()
    runs = [stack.ended(run) for run in (night.id, other)]
    assert [run["state_type"] for run in runs] == ["COMPLETED", "COMPLETED"]
    assert [len(stack.rows(run["name"])) for run in runs] == [3, 3]


def test_a_full_disk_on_a_worker_is_a_clear_error(stack, begin):
    night, [outbox] = begin(), stack.folder.glob("cache/outbox/*")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "full", outbox]).returncode:
        night.release()
        stack.ended(night.id)
        pytest.skip("needs the right to mount a small file system")
    try:
        night.release()
        parent = stack.ended(night.id)
    finally:
        subprocess.run(["umount", "--lazy", outbox], check=True)
    assert parent["state_type"] == "FAILED" and "No space left" in parent["state"]["message"]
    assert night.stored() == ["a"] and "No space left on device" in night.summary()
