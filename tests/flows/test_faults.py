"""What a night may bring, against a real Prefect server, its workers and MinIO."""

import subprocess
from collections import Counter

import pytest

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
timing = { processes = 1, lanes = 1, rounds = 3, inspect = false, timeout_s = 600 }
"""


class Night:
    """A run that has stored the operator a, and is held in the midst of b."""

    def __init__(self, stack, wait_until, **parameters):
        self.stack = stack
        (stack.folder / "timed").write_text("")
        (stack.folder / "hold").touch()
        self.id = stack.begin(**parameters)
        wait_until(lambda: "b" in self.timed() or stack.flow_run(self.id)["end_time"], 300, 1)
        assert "b" in self.timed(), stack.flow_run(self.id)["state"]["message"]
        self.run_id = stack.flow_run(self.id)["name"]

    @property
    def probe(self):
        return int((self.stack.folder / "timed").read_text().split()[-1])

    def release(self):
        (self.stack.folder / "hold").unlink(missing_ok=True)

    def timed(self):
        return Counter((self.stack.folder / "timed").read_text().split()[::2])

    def stored(self):
        return sorted(
            row["op"] for row in self.stack.rows(self.run_id, "faults") if row["status"] == "ok"
        )

    def shards(self):
        return [run["state_type"] for run in self.stack.children(self.id) if run["work_pool_name"]]

    def summary(self):
        [found] = self.stack.objects(f"faults/runs/{self.run_id}/summary.md").values()
        return found.decode()


@pytest.fixture
def begin(stack, deploy, old_torch, write_benchmark, wait_until):
    write_benchmark(stack.folder / "suite.py", SUITE)
    deploy(f"{CONFIG}target = '{old_torch}'", "faults")  # It starts three times as fast.
    yield lambda **parameters: Night(stack, wait_until, **parameters)
    (stack.folder / "hold").unlink(missing_ok=True)
    stack.heal()


def test_what_a_killed_shard_and_a_killed_worker_left_is_run_again(
    stack, begin, on_stack, wait_until, alive
):
    """The one test that waits out a real silence. test_dispatch.py has its own clock."""
    night = begin()
    stack.kill_runs("opbench-cpu")
    wait_until(lambda: not alive(night.probe), timeout_s=10)
    wait_until(lambda: night.timed()["b"] == 2, timeout_s=180)
    worker = stack.running()["opbench-cpu"]
    for process in [worker, *worker.children()]:
        process.kill()
    wait_until(lambda: not alive(night.probe), timeout_s=10)
    night.release()
    stack.heal()  # The new worker makes the pool look healthy.
    assert stack.ended(night.id)["state_type"] == "COMPLETED"
    assert night.shards() == ["CRASHED", "CRASHED", "COMPLETED"]
    assert (night.stored(), night.timed()) == (["a", "b", "c"], {"a": 1, "b": 3, "c": 1})
    assert night.summary().startswith("# Worth a look: 2 shard restarts")
    assert "its worker is gone" in night.summary()
    assert on_stack("report", "--format=markdown", store="faults") == night.summary()


def test_two_runs_at_once_take_turns_on_the_cores(stack, begin, wait_until):
    night, log = begin(), stack.folder / "opbench.log"
    start, other = len(log.read_text()), stack.begin()
    wait_until(lambda: "Waiting for another opbench" in log.read_text()[start:])
    night.release()
    runs = [stack.ended(run) for run in (night.id, other)]
    assert [run["state_type"] for run in runs] == ["COMPLETED", "COMPLETED"]
    assert [len(stack.rows(run["name"], "faults")) for run in runs] == [3, 3]


def test_a_run_outlasts_a_restart_of_the_server_and_an_outage_of_s3(stack, begin, wait_until):
    night, log = begin(), stack.folder / "opbench-cpu.log"
    [shard] = stack.children(night.id)
    beats = {"event": {"name": ["opbench.shard.heartbeat"]}}
    beats["resource"] = {"id": [f"prefect.flow-run.{shard['id']}"]}
    wait_until(
        lambda: stack.api("events/filter", filter=beats)["events"], every_s=1
    )  # Its sign of life.
    stack.kill("prefect")
    stack.heal()

    stack.kill("s3")
    night.release()
    wait_until(lambda: len([*stack.folder.glob("cache/outbox/*/waiting/*")]) == 4)
    wait_until(lambda: "Trying again in 2 s" in log.read_text())  # Past every retry of boto3's.
    stack.heal()
    assert stack.ended(night.id)["state_type"] == "COMPLETED" and night.shards() == ["COMPLETED"]
    assert (night.stored(), night.timed()) == (["a", "b", "c"], {"a": 1, "b": 1, "c": 1})
    assert not [*stack.folder.glob("cache/outbox/*/waiting/*")]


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


def test_a_run_that_is_cancelled_or_meets_its_deadline_reports_what_it_has(stack, begin, alive):
    night = begin()
    stack.shell(f"prefect flow-run cancel {night.id}")
    assert stack.ended(night.id)["state_type"] == "CANCELLED"
    assert (night.stored(), night.shards(), alive(night.probe)) == (["a"], ["CANCELLED"], False)
    assert night.summary().startswith("# Action needed: 2 missing")
    assert "was cancelled" in night.summary()

    resumed = stack.begin(run_id=night.run_id, deadline_hours=30 / 3600)
    assert stack.ended(resumed, timeout_s=200)["state_type"] == "FAILED"  # Its probe may take 600.
    assert (night.stored(), alive(night.probe)) == (["a"], False)
    assert night.summary().startswith("# Action needed: 2 missing")
    assert "deadline was reached" in night.summary()


def test_a_full_disk_on_a_worker_is_a_clear_error(stack, begin):
    night = begin()
    outbox = max(
        stack.folder.glob("cache/outbox/*"), key=lambda own: (own / "waiting").stat().st_mtime
    )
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
