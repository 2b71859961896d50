"""Times a shard's batches on one wave of probes, and stores each batch as it ends."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from typing import Any

from opbench_probe.protocol import METHOD_VERSION
from opbench_tasks.cases import Case
from opbench_tasks.errors import UsageError
from opbench_tasks.measure.target import allocator_setting
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.wave import Measurement, open_wave
from opbench_tasks.progress import CaseProgress
from opbench_tasks.settings import Settings
from opbench_tasks.shard.baselines import Baselines
from opbench_tasks.shard.spread import median_and_spread
from opbench_tasks.store.records import Batch, Plan, Shard
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import describe, device_models


class ShardWork:
    """The batches of a shard that are not yet in the store, and the means to time them."""

    def __init__(self, settings: Settings, store: Store, plan: Plan, shard: Shard) -> None:
        self._settings, self._store, self._plan, self._shard = settings, store, plan, shard
        self._screening = ExitStack()
        self.batches: list[Batch] = []

    def start(self, stack: ExitStack) -> None:
        """Install the targets and start the probes. What has no device here is stored at once."""
        settings, plan, timing = self._settings, self._plan, self._settings.timing
        self._baselines = Baselines(settings, self._store, plan, self._shard, stack)
        target = self._target = stack.enter_context(settings.cache.ready(plan.target))
        stack.enter_context(self._screening)
        stored = self._store.stored_batches(plan.run_id)
        left = [batch for batch in self._shard.batches if batch.number not in stored]
        if not left:
            return

        devices = {batch.device for batch in left}
        self._wave = self._screening.enter_context(open_wave([target], timing))
        # One probe is enough to find that there is no GPU, or if a paired wave takes over.
        goes_on = "cpu" in devices and not self._baselines.screens
        probe = self._wave.probes(timing.processes if goes_on else 1)[0]
        models, build = device_models(probe, target, devices), describe(probe, target)
        self.batches = [batch for batch in left if batch.device in models]
        if self.batches and (baseline := self._baselines.open_for_screening()):
            self._screening.close()
            self._wave = self._screening.enter_context(open_wave([target, baseline], timing))

        self._machines = {device: describe_machine(models.get(device, "")) for device in devices}
        self._common = build | {
            "run_id": plan.run_id,
            "started_at": plan.started_at,
            "track": plan.track,
            "target": target.name,
            "threads": target.thread_count(timing),
            "method_version": METHOD_VERSION,
            "allocator": allocator_setting(timing),
            "pinned_cores": self._wave.cores,
        }
        for batch in left:
            if batch.device not in models:  # There is nothing to time, and so no task.
                skipped = Measurement("skipped", f"no {batch.device} device")
                self._write(batch, [self._row(case, skipped, 0) for case in batch.cases])
        progress = CaseProgress(self._shard.pool, sum(len(b.cases) for b in self.batches))
        self._progress = self._screening.enter_context(closing(progress))

    def time_batch(self, batch: Batch) -> None:
        rows = []
        for case in batch.cases:
            started = time.monotonic()
            measurements = self._wave.measure(case)
            duration_s = time.monotonic() - started
            self._baselines.screen(case, self._wave.id, measurements)
            rows.append(self._row(case, measurements[0], duration_s))
            self._progress.advance(duration_s)
        self._write(batch, rows)

    def confirm(self) -> None:
        """After the last batch: settle on fresh waves what screening left open."""
        self._screening.close()
        self._baselines.settle(self._target)

    def _write(self, batch: Batch, rows: list[dict[str, Any]]) -> None:
        self._store.write_results(self._plan.run_id, batch.number, rows)

    def _row(self, case: Case, measurement: Measurement, duration_s: float) -> dict[str, Any]:
        return {
            **self._common,
            **self._machines[case.device],
            **asdict(case),
            **asdict(measurement),
            **(median_and_spread(measurement.samples_us) if measurement.samples_us else {}),
            "duration_s": duration_s,
        }


@contextmanager
def open_shard(settings: Settings, run_id: str, number: int) -> Iterator[ShardWork]:
    store = Store(settings.store)
    store.open_for_writing()
    plan = store.read_plan(run_id)
    if not 0 <= number < len(plan.shards):
        raise UsageError(f"run {run_id} has no shard {number}")
    with ExitStack() as stack:
        work = ShardWork(settings, store, plan, plan.shards[number])
        work.start(stack)
        yield work
