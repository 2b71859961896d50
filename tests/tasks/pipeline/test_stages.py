"""The sequence of stages, whichever scheduler starts them."""

import pytest

from opbench_tasks.base.errors import WorkError
from opbench_tasks.pipeline.stages import ShardOutcomes, Stages
from opbench_tasks.store.records import Shard


class Recorded(Stages):
    """Its shards have already stored their rows, and its bisections only say that they started."""

    def __init__(self, settings, shard_error=None, post_failures=()):
        super().__init__(settings, lambda _: self.order.append("publish") or [*post_failures])
        self.order, self._shard_error = [], shard_error

    def start_shard(self, run_id, number):
        self.order.append("shard")
        if self._shard_error:
            raise self._shard_error

    def start_bisection(self, run_id, pool, alert_ids):
        self.order.append(f"bisect {len(alert_ids)} on {pool}")


@pytest.fixture
def slowed(track):
    track.night({"a": 10})
    return track.store.read_plan(track.night({"a": 20}, finish=False))


@pytest.mark.parametrize(("minutes", "more"), [(0, []), (5, ["bisect 1 on pool"])])
def test_new_alerts_are_bisected_only_with_a_budget(track, slowed, minutes, more):
    stages = Recorded(track.settings.overridden(bisect={"budget_minutes": minutes}))
    stages.run(slowed)
    assert stages.order == ["shard", "publish", *more]
    assert stages.bisect_new_alerts(slowed.run_id, "another pool") == []
    assert stages.order == ["shard", "publish", *more]


def test_a_failed_shard_or_post_stops_no_later_stage_and_fails_the_run(track, slowed):
    settings = track.settings.overridden(bisect={"budget_minutes": 5})
    stages = Recorded(settings, WorkError("disk full"), ["not posted"])
    with pytest.raises(WorkError, match=r"^shard 0 \(pool\): disk full; not posted$"):
        stages.run(slowed)
    assert stages.order == ["shard", "publish", "bisect 1 on pool"]


def test_a_stopped_run_is_reported_and_bisects_nothing(track, slowed):
    stages = Recorded(track.settings.overridden(bisect={"budget_minutes": 5}), KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        stages.run(slowed)
    assert stages.order == ["shard", "publish"]
    problems = track.store.read_outcome(slowed.run_id).shard_problems
    assert problems == {0: "shard 0 (pool): the run was cancelled"}


def test_a_pool_that_was_only_to_be_asked_fails_no_run(track):
    plan = track.store.read_plan(track.night({"a": 10}, finish=False))
    shards = [*plan.shards, Shard(number=1, pool="cards", batches=[])]
    track.store.write_plan(plan.model_copy(update={"shards": shards}))
    stages = Stages(track.settings, lambda _: [])
    assert stages.report(plan.run_id, ShardOutcomes({1: "no worker"})) == []
    assert [gap.why for gap in stages.report_of(plan.run_id).gaps] == ["no worker"]
