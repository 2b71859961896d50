"""Runs the stages that follow the plan, in order: the shards, the report and the bisections."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opbench_tasks.base.errors import WorkError, in_words, raise_if_any
from opbench_tasks.pipeline.bisection import (
    bisect_alerts,
    new_alerts_by_pool,
    reports_with_new_answers,
)
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.pipeline.shard import run_shard, unfinished_shards
from opbench_tasks.report.assembly import read_report
from opbench_tasks.report.findings import RunReport
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import Plan


@dataclass
class ShardOutcomes:
    """The problems and restarts of a run's shards."""

    problems: dict[int, str] = field(default_factory=dict)  # By shard.
    unserved: set[int] = field(default_factory=set)  # The shards whose pool had no worker.
    restarts: list[str] = field(default_factory=list)


class Stages:
    """Runs each stage in this process. A scheduler overrides `start_…`, to run it elsewhere.

    A stage returns what has failed in it, and the later stages run all the same.
    """

    def __init__(self, settings: Settings, publish: Callable[[RunReport], list[str]]) -> None:
        self.settings, self.publish = settings, publish
        self._reports: dict[str, RunReport] = {}

    def run(self, plan: Plan) -> None:
        try:
            outcomes = self.start_shards(plan, unfinished_shards(self.settings, plan))
        except BaseException as error:
            cause = f"failed: {error!r}" if isinstance(error, Exception) else "was cancelled"
            problems = plan.problem_for_every_shard(f"the run {cause}")
            self.report(plan.run_id, ShardOutcomes(problems))  # No scheduler will do it.
            raise
        failures = self.start_report(plan.run_id, outcomes)
        try:
            failures += self.bisect_new_alerts(plan.run_id)
        finally:
            failures += self.record_bisections()
        raise_if_any(failures)

    def report(self, run_id: str, outcomes: ShardOutcomes) -> list[str]:
        """End the run, and publish its report."""
        report = finish_run(self.settings, run_id, outcomes.problems, outcomes.restarts)
        self._reports[run_id] = report
        # A shard whose pool has no worker, or that only scouts for cases, does not fail the run
        # unless every shard is like that.
        idle = outcomes.unserved | {s.number for s in report.plan.shards if not s.batches}
        excused = idle if len(idle) < len(report.plan.shards) else ()
        problems = [why for number, why in report.shard_problems.items() if number not in excused]
        return problems + self.publish(report)

    def bisect_new_alerts(self, run_id: str, only_pool: str | None = None) -> list[str]:
        """Have each pool bisect the new alerts that it timed, if the settings allow it time."""
        if not self.settings.bisect.budget_minutes:
            return []
        failures = []
        for pool, alert_ids in new_alerts_by_pool(self.report_of(run_id)).items():
            if only_pool not in (None, pool):
                continue
            try:
                self.start_bisection(run_id, pool, alert_ids)
            except WorkError as error:
                failures.append(f"bisecting on {pool} failed: {error}")
        return failures

    def bisect(self, alert_ids: Sequence[str], budget_minutes: float | None) -> None:
        """Find each alert's first bad build. This part of bisecting runs on a worker."""
        raise_if_any(bisect_alerts(self.settings, alert_ids, budget_minutes))

    def record_bisections(self) -> list[str]:
        """Add the bisections' answers to the alerts, and publish their tracks again."""
        if reports := reports_with_new_answers(self.settings):
            self._reports = {report.plan.run_id: report for report in reports}
        return [why for report in reports for why in self.publish(report)]

    def report_of(self, run_id: str) -> RunReport:
        """Return the report that a stage has built here, or else read it from the store."""
        return self._reports.get(run_id) or read_report(self.settings, run_id)

    def start_shards(self, plan: Plan, numbers: list[int]) -> ShardOutcomes:
        outcomes = ShardOutcomes()
        for number in numbers:
            try:
                self.start_shard(plan.run_id, number)
            except Exception as error:
                outcomes.problems[number] = plan.shards[number].problem(in_words(error))
        return outcomes

    def start_shard(self, run_id: str, number: int) -> None:
        run_shard(self.settings, run_id, number)

    def start_report(self, run_id: str, outcomes: ShardOutcomes) -> list[str]:
        return self.report(run_id, outcomes)

    def start_bisection(self, run_id: str, pool: str, alert_ids: list[str]) -> None:
        self.bisect(alert_ids, self.settings.bisect.budget_minutes)
