"""Hands a run's shards to the work pools, watches them, and sends again those that die."""

import logging
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun, State, WorkPoolStatus
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed

from opbench_flows import runs
from opbench_tasks.deadline import DeadlineReached, until
from opbench_tasks.store.records import Plan, Shard

HEARTBEAT_S = 30  # The least that Prefect allows.
_SILENCE_S = 75  # Prefect itself never notices a run that died with its worker.
_LISTEN_EVERY_S = 10
_POLL_S = 2
_OUTAGE_S = 12  # With no answer for so long, the server was away. Its client hides that.
_MOST_ATTEMPTS = 3
_RESTART_S = 60  # How long a pool that has lost its workers is waited for.
_log = logging.getLogger("opbench")


@dataclass
class Fates:
    """What became of the shards that did not simply finish."""

    problems: dict[int, str] = field(default_factory=dict)  # By shard.
    unserved: set[int] = field(default_factory=set)  # Their only problem is a pool with no worker.
    restarts: list[str] = field(default_factory=list)


@dataclass
class _Attempt:
    shard: Shard
    number: int = 1
    id: UUID | None = None
    heartbeat: UUID | None = None
    alive_at: float = field(default_factory=time.monotonic)
    listened_at: float = 0.0


class Dispatch:
    def __init__(self, plan: Plan, shards: Iterable[int]) -> None:
        self._plan = plan
        self._live = {number: _Attempt(plan.shards[number]) for number in shards}
        self._served_at: dict[str, float] = {}  # By pool: when it last had a worker.
        self._answered_at, self._token = time.monotonic(), secrets.token_hex(8)
        self._fates = Fates()

    def run(self) -> Fates:
        """However it ends, no shard stays queued or running."""
        plan = self._plan
        assert plan.stop_at and plan.deadline
        with get_client(sync_client=True) as client:
            try:
                # Shards stop by themselves, and then have a moment to store what they have.
                with until(plan.stop_at + (plan.deadline - plan.stop_at) / 4):
                    while self._live:
                        self._look(client)
                        time.sleep(_POLL_S * bool(self._live))
            except DeadlineReached as reached:
                for attempt in self._live.values():
                    self._blame(attempt, str(reached))
            finally:
                with suppress(httpx.HTTPError):
                    runs.stop(client, [a.id for a in self._live.values() if a.id], "Its run ended")
        return self._fates

    def _look(self, client: SyncPrefectClient) -> None:
        try:
            for attempt in [attempt for attempt in self._live.values() if not attempt.id]:
                self._submit(attempt)
            states = runs.states(client, [a.id for a in self._live.values() if a.id])
            self._answered()
            queued = [a for a in list(self._live.values()) if self._check(client, a, states)]
            self._give_up_on_empty_pools(client, queued)
        except httpx.HTTPError as error:
            _log.warning("The Prefect server does not answer: %s", type(error).__name__)

    def _answered(self) -> None:
        """While the server was away, the heartbeats of shards and workers had nowhere to go."""
        now = time.monotonic()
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
            self._blame(self._live.pop(shard.number), f"{name} is gone: run opbench deploy")

    def _check(
        self, client: SyncPrefectClient, attempt: _Attempt, states: dict[UUID, State[Any]]
    ) -> bool:
        """Whether it is still queued."""
        assert attempt.id
        state = states.get(attempt.id) or Cancelled(message="its flow run was deleted")
        if state.is_scheduled():
            attempt.alive_at = time.monotonic()
            return True
        if not state.is_final() and self._is_silent(client, attempt):
            end = Cancelled if state.is_cancelling() else Crashed
            state = end(message=f"no heartbeat for {_SILENCE_S} s: its worker is gone")
            client.set_flow_run_state(attempt.id, state, force=True)
        if state.is_crashed() and attempt.number < _MOST_ATTEMPTS:
            self._live[attempt.shard.number] = _Attempt(attempt.shard, attempt.number + 1)
            self._fates.restarts.append(attempt.shard.problem(state.message))
        elif state.is_final():
            del self._live[attempt.shard.number]
            if not state.is_completed():
                self._blame(attempt, f"{state.name}: {state.message}")
        return False

    def _is_silent(self, client: SyncPrefectClient, attempt: _Attempt) -> bool:
        """By this machine's clock alone: the worker's may be wrong."""
        assert attempt.id
        if time.monotonic() - attempt.listened_at < _LISTEN_EVERY_S:
            return False
        heartbeat, attempt.listened_at = runs.last_heartbeat(client, attempt.id), time.monotonic()
        self._answered()
        if heartbeat != attempt.heartbeat:
            attempt.heartbeat, attempt.alive_at = heartbeat, time.monotonic()
        return time.monotonic() - attempt.alive_at > _SILENCE_S

    def _give_up_on_empty_pools(self, client: SyncPrefectClient, queued: list[_Attempt]) -> None:
        """Once nothing else is left. A queued run would start some other day, unreported."""
        pools = {attempt.shard.pool for attempt in self._live.values()}
        for pool in pools:
            with suppress(ObjectNotFound):
                if client.read_work_pool(pool).status == WorkPoolStatus.READY:
                    self._served_at[pool] = time.monotonic()
        self._answered()
        served = [self._served_at[pool] for pool in pools if pool in self._served_at]
        if len(queued) < len(self._live) or any(time.monotonic() - t < _RESTART_S for t in served):
            return
        runs.stop(client, [a.id for a in queued if a.id], "Its pool has no worker")
        for attempt in queued:
            shard = self._live.pop(attempt.shard.number).shard
            self._fates.problems[shard.number] = f"the pool {shard.pool} has no worker"
            self._fates.unserved |= {shard.number} if attempt.number == 1 else set()

    def _blame(self, attempt: _Attempt, why: str) -> None:
        self._fates.problems[attempt.shard.number] = attempt.shard.problem(why)
