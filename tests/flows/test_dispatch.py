"""Dispatch against a real server, on a clock of its own. The tests play the part of the workers."""

from datetime import UTC, datetime
from uuid import uuid4

import httpx
import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolUpdate
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.states import Completed, Failed, Running

from opbench_flows import runs
from opbench_flows.dispatch import Dispatch
from opbench_tasks.pipeline.plan import empty_plan
from opbench_tasks.pipeline.stages import ShardOutcomes
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.records import Shard

POOLS = ("played", "deserted", "empty")


@pytest.fixture
def client(stack, deploy):
    deploy("".join(f"pools.{pool}.devices = 'cpu'\n" for pool in POOLS), "dispatch")
    settings = {PREFECT_API_URL: stack.env["PREFECT_API_URL"]}
    with temporary_settings(settings), get_client(sync_client=True) as client:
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
    scene = play(Scene.start)
    assert scene.states() == ["CRASHED"] * 3 and 3 * 75 < scene.now <= 3 * 100
    gone = "no heartbeat for 75 s: its worker is gone"
    assert scene.outcomes.restarts == [f"shard 0 (played): {gone}"] * 2
    assert scene.outcomes.problems == {0: f"shard 0 (played): Crashed: {gone}"}


def test_heartbeats_keep_a_long_shard_alive(play, stack, client, wait_until):
    def act(scene, attempt):
        scene.start(attempt)
        if scene.now in (60, 120):
            beat = {"id": str(uuid4()), "event": "prefect.flow-run.heartbeat"}
            beat["resource"] = {"prefect.resource.id": f"prefect.flow-run.{attempt['id']}"}
            beat["occurred"] = datetime.now(UTC).isoformat()
            httpx.post(f"{stack.env['PREFECT_API_URL']}/events", json=[beat]).raise_for_status()
            wait_until(
                lambda: str(runs.last_heartbeat(client, attempt["id"])) == beat["id"], 90, 0.5
            )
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
