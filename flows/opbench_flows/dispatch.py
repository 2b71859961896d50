"""Sends a run's shards to the work pools, monitors them, and resubmits those that crash."""

import logging
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, cast
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun, WorkPoolStatus
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Cancelling, Crashed

from opbench_flows import runs
from opbench_flows.heartbeats import last_heartbeat
from opbench_tasks.base.deadline import DeadlineReached, until
from opbench_tasks.pipeline.stages import ShardOutcomes
from opbench_tasks.store.records import Plan, Shard

# A shard with no heartbeat for this long is considered dead. Prefect itself never notices a run
# that died with its worker.
_SILENCE_S = 75
_TO_CANCEL_S = 20  # The time that a worker gets to cancel a silent run, in case both are alive.
_LISTEN_EVERY_S = 10
_POLL_S = 2
# A gap this long between replies means a server outage, which Prefect's client hides by retrying.
_OUTAGE_S = 12
_MOST_ATTEMPTS = 3
_RESTART_S = 60  # How long to wait for a pool that has lost its workers.
_log = logging.getLogger("opbench")


class Clock(Protocol):
    """The functions of the `time` module that Dispatch uses."""

    def monotonic(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


@dataclass
class _Attempt:
    shard: Shard
    alive_at: float
    number: int = 1
    id: UUID | None = None
    heartbeat: UUID | None = None
    listened_at: float = 0.0
    given_up_at: float | None = None


class Dispatch:
    def __init__(self, plan: Plan, shards: Iterable[int], clock: Clock = time) -> None:
        self._plan, self._now, self._sleep = plan, clock.monotonic, clock.sleep
        self._live = {number: _Attempt(plan.shards[number], self._now()) for number in shards}
        self._served_at: dict[str, float] = {}  # By pool: when it last had an online worker.
        self._answered_at, self._token = self._now(), secrets.token_hex(8)
        self._outcomes = ShardOutcomes()

    def run(self) -> ShardOutcomes:
        """Submit the shards and wait until all have ended or the deadline has passed.

        Any shard that is still queued or running is cancelled, even if an exception is raised.
        """
        plan = self._plan
        assert plan.stop_at and plan.deadline
        with get_client(sync_client=True) as client:
            try:
                # Shards stop themselves at `stop_at`, and then get some time to store their
                # results.
                with until(plan.stop_at + (plan.deadline - plan.stop_at) / 4):
                    while self._live:
                        self._poll(client)
                        self._sleep(_POLL_S if self._live else 0)
            except DeadlineReached as reached:
                for attempt in self._live.values():
                    self._note_problem(attempt, str(reached))
            finally:
                with suppress(httpx.HTTPError):
                    runs.stop(
                        client, [a.id for a in self._live.values() if a.id], "The parent run ended"
                    )
        return self._outcomes

    def _poll(self, client: SyncPrefectClient) -> None:
        try:
            for attempt in [attempt for attempt in self._live.values() if not attempt.id]:
                self._submit(attempt)
            found = runs.by_id(client, [a.id for a in self._live.values() if a.id])
            self._note_answer()
            queued = [a for a in list(self._live.values()) if self._follow(client, a, found)]
            self._give_up_on_empty_pools(client, queued)
        except httpx.HTTPError as error:
            _log.warning("The Prefect server does not answer: %s", type(error).__name__)

    def _note_answer(self) -> None:
        """Record that the server has answered.

        After an outage, restart the silence timers of shards and workers, whose heartbeats could
        not be delivered in the meantime.
        """
        now = self._now()
        if now - self._answered_at > _OUTAGE_S:
            for attempt in self._live.values():
                attempt.alive_at = now
            self._served_at = dict.fromkeys(self._served_at, now)
        self._answered_at = now

    def _submit(self, attempt: _Attempt) -> None:
        run_id, shard = self._plan.run_id, attempt.shard
        parameters: dict[str, Any] = {"run_id": run_id, "number": shard.number}
        name = f"opbench-shard/{shard.pool}"
        once = f"{self._token}-{shard.number}-{attempt.number}"
        try:
            child = run_deployment(
                name, parameters=parameters, tags=[run_id], idempotency_key=once, timeout=0
            )
            attempt.id = cast(FlowRun, child).id
        except ObjectNotFound:
            self._note_problem(self._live.pop(shard.number), f"{name} is gone: run opbench deploy")

    def _follow(
        self, client: SyncPrefectClient, attempt: _Attempt, found: dict[UUID, FlowRun]
    ) -> bool:
        """Handle an attempt's current state, and return whether it is still queued.

        A silent attempt is cancelled, a crashed one is retried, and a finished one is removed.
        """
        assert attempt.id
        run = found.get(attempt.id)
        state = (run and run.state) or Cancelled(message="its flow run was deleted")
        if state.is_scheduled():
            attempt.alive_at = self._now()
            return True
        gone = f"no heartbeat for {_SILENCE_S} s: its worker is gone"
        if attempt.given_up_at is not None:
            is_over = state.is_final() or self._now() - attempt.given_up_at >= _TO_CANCEL_S
            if run and is_over and not state.is_completed():
                client.set_flow_run_state(attempt.id, state := Crashed(message=gone), force=True)
        elif run and not state.is_final() and self._is_silent(client, attempt, run):
            if state.is_cancelling():
                client.set_flow_run_state(attempt.id, state := Cancelled(message=gone), force=True)
            else:  # Cancel it first, so that it cannot run alongside its replacement.
                client.set_flow_run_state(attempt.id, Cancelling(message=gone), force=True)
                attempt.given_up_at = self._now()
        if state.is_crashed() and attempt.number < _MOST_ATTEMPTS:
            again = _Attempt(attempt.shard, self._now(), attempt.number + 1)
            self._live[attempt.shard.number] = again
            self._outcomes.restarts.append(attempt.shard.problem(state.message))
        elif state.is_final():
            del self._live[attempt.shard.number]
            if not state.is_completed():
                self._note_problem(attempt, f"{state.name}: {state.message}")
        return False

    def _is_silent(self, client: SyncPrefectClient, attempt: _Attempt, run: FlowRun) -> bool:
        """Return whether the attempt's heartbeats have stopped.

        The silence is timed on this machine's clock, since the worker's clock may be wrong.
        """
        assert attempt.id
        if self._now() - attempt.listened_at < _LISTEN_EVERY_S:
            return False
        heartbeat, attempt.listened_at = last_heartbeat(client, attempt.id), self._now()
        # A run sends no heartbeat before it starts, and its worker may be slow to start it.
        is_starting = (
            run.state and run.state.is_pending() and not runs.has_lost_its_worker(client, run)
        )
        self._note_answer()
        if heartbeat != attempt.heartbeat or is_starting:
            attempt.heartbeat, attempt.alive_at = heartbeat, self._now()
        return self._now() - attempt.alive_at > _SILENCE_S

    def _give_up_on_empty_pools(self, client: SyncPrefectClient, queued: list[_Attempt]) -> None:
        """Cancel the queued shards if no shard is running and their pools have no workers.

        Left in the queue, they would start whenever a worker returned, perhaps days later.
        """
        pools = {attempt.shard.pool for attempt in self._live.values()}
        for pool in pools:
            with suppress(ObjectNotFound):
                if client.read_work_pool(pool).status == WorkPoolStatus.READY:
                    self._served_at[pool] = self._now()
        self._note_answer()
        served = [self._served_at[pool] for pool in pools if pool in self._served_at]
        if len(queued) < len(self._live) or any(self._now() - t < _RESTART_S for t in served):
            return
        runs.stop(client, [a.id for a in queued if a.id], "The pool has no worker")
        for attempt in queued:
            shard = self._live.pop(attempt.shard.number).shard
            self._outcomes.problems[shard.number] = f"the pool {shard.pool} has no worker"
            self._outcomes.unserved |= {shard.number} if attempt.number == 1 else set()

    def _note_problem(self, attempt: _Attempt, why: str) -> None:
        self._outcomes.problems[attempt.shard.number] = attempt.shard.problem(why)
