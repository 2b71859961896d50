"""Dispatch against a real server, on a clock of its own. The tests play the part of the workers."""

from datetime import UTC, datetime

import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolUpdate
from prefect.states import Cancelled, Completed, Failed, Pending, Running

from infra.trial_stack import reaching
from opbench_flows import runs
from opbench_flows.dispatch import Dispatch
from opbench_flows.heartbeats import last_heartbeat, send_heartbeat
from opbench_tasks.pipeline.plan import empty_plan
from opbench_tasks.pipeline.stages import ShardOutcomes
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.records import Shard

POOLS = ("played", "deserted", "empty")


@pytest.fixture
def client(stack, deploy):
    deploy("".join(f"pools.{pool}.devices = 'cpu'\n" for pool in POOLS), "dispatch")
    with reaching(stack), get_client(sync_client=True) as client:
        yield client


class Scene:
    """A run of one shard. Whenever Dispatch sleeps, `act` is given the latest attempt."""

    def __init__(self, stack, client, pool, act):
        self.stack, self.client, self.act, self.now = stack, client, act, 0
        shards = [Shard(number=0, pool=pool, batches=[])]
        plan = empty_plan(load_settings(deadline_hours=0.1), datetime.now(UTC))
        self.plan = plan.model_copy(update={"shards": shards})
        self.outcomes = Dispatch(self.plan, [0], clock=self).run()

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        if seconds:
            self.now += 10  # Longer than asked for, which saves requests, and yet no outage.
            self.act(self, self.attempts()[-1])

    def attempts(self):
        wanted = {"tags": {"all_": [self.plan.run_id]}}
        return self.stack.api("flow_runs/filter", flow_runs=wanted, sort="EXPECTED_START_TIME_ASC")

    def states(self):
        return [attempt["state_type"] for attempt in self.attempts()]

    def start(self, attempt):
        if attempt["state_type"] == "SCHEDULED":
            self.set(attempt, Running())

    def set(self, attempt, state):
        self.client.set_flow_run_state(attempt["id"], state, force=True)


@pytest.fixture
def play(stack, client):
    client.send_worker_heartbeat("played", "the test")
    return lambda act, pool="played": Scene(stack, client, pool, act)


def test_a_silent_shard_is_sent_again_after_75_s_and_three_times_in_all(play):
    def act(scene, attempt):
        scene.start(attempt)
        if attempt["state_type"] == "CANCELLING":
            stopped.append(len(scene.attempts()))
            if len(stopped) == 1:  # Its worker lives after all.
                scene.set(attempt, Cancelled())

    stopped = []
    scene = play(act)
    assert {*stopped} == {1, 2, 3}  # Each was told to stop before the next was sent.
    assert scene.states() == ["CRASHED"] * 3 and 3 * 75 < scene.now <= 3 * 120
    gone = "no heartbeat for 75 s: its worker is gone"
    assert scene.outcomes.restarts == [f"shard 0 (played): {gone}"] * 2
    assert scene.outcomes.problems == {0: f"shard 0 (played): Crashed: {gone}"}


def test_heartbeats_keep_a_long_shard_alive(play, stack, client, wait_until):
    def act(scene, attempt):
        scene.start(attempt)
        if scene.now in (60, 120):
            sent = send_heartbeat(client, attempt["id"])
            wait_until(lambda: last_heartbeat(client, attempt["id"]) == sent, 90, 0.5)
        if scene.now == 180:
            scene.set(attempt, Completed())

    scene = play(act)
    assert (scene.states(), scene.outcomes) == (["COMPLETED"], ShardOutcomes())


def test_silence_while_the_server_was_away_does_not_count(play):
    def act(scene, attempt):
        scene.start(attempt)
        if scene.now == 30:
            scene.now += 600
        if scene.now == 690:
            scene.set(attempt, Completed())

    scene = play(act)
    assert (scene.states(), scene.outcomes) == (["COMPLETED"], ShardOutcomes())


def test_a_shard_that_fails_is_not_sent_again(play):
    scene = play(lambda scene, attempt: scene.set(attempt, Failed(message="disk full")))
    assert scene.states() == ["FAILED"]
    assert scene.outcomes == ShardOutcomes({0: "shard 0 (played): Failed: disk full"})


@pytest.mark.parametrize(("pool", "waited_s"), [("empty", 0), ("deserted", 60)])
def test_a_pool_that_lost_its_workers_gets_a_minute_and_an_empty_one_none(
    play, client, pool, waited_s
):
    client.send_worker_heartbeat("deserted", "the test")
    scene = play(lambda *_: client.update_work_pool(pool, WorkPoolUpdate(is_paused=True)), pool)
    assert (scene.states(), scene.now) == (["CANCELLED"], waited_s)
    assert scene.outcomes == ShardOutcomes({0: f"the pool {pool} has no worker"}, {0})


@pytest.mark.parametrize(("worker", "states"), [("the test", []), ("a dead one", ["CRASHED"])])
def test_a_shard_may_take_long_to_start_while_its_worker_lives(play, client, worker, states):
    def act(scene, attempt):
        client.send_worker_heartbeat("played", "the test")
        if scene.now == 10:
            client.update_flow_run_labels(attempt["id"], {"prefect.worker.name": worker})
            scene.set(attempt, Pending())
        if scene.now == 150:
            scene.set(attempt, Completed())

    assert play(act).states() == [*states, "COMPLETED"]


def test_leftovers_are_stopped_beyond_the_first_page(play, client, stack, monkeypatch):
    monkeypatch.setattr(runs, "_PAGE", 2)
    deployment = client.read_deployment_by_name("opbench-shard/empty")
    parameters = {"run_id": "left", "number": 0}
    ids = [
        client.create_flow_run_from_deployment(
            deployment.id, parameters=parameters, tags=["left"]
        ).id
        for _ in range(5)
    ]
    runs.stop_leftovers("left", "a test")
    assert [state.type.value for state in runs.states(client, ids).values()] == ["CANCELLED"] * 5
