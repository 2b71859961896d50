"""Times a shard's batches on one wave of probes, and stores each batch as it ends."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import date
from typing import Any

from opbench_probe.protocol import METHOD_VERSION
from opbench_tasks.cases import Case
from opbench_tasks.errors import UsageError, WorkError
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.target import allocator_setting
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.wave import Measurement, Wave, open_wave
from opbench_tasks.settings import Settings
from opbench_tasks.shard.progress import ShardProgress
from opbench_tasks.shard.spread import median_and_spread
from opbench_tasks.store.records import Batch
from opbench_tasks.store.store import Store


class ShardWork:
    """The batches of a shard that are not yet in the store, and the means to time them."""

    def __init__(self, settings: Settings, run_id: str, number: int, wave: Wave) -> None:
        self._store, self._wave = Store(settings.store), wave
        self._store.open_for_writing()
        plan = self._store.read_plan(run_id)
        if not 0 <= number < len(plan.shards):
            raise UsageError(f"run {run_id} has no shard {number}")
        shard, stored = plan.shards[number], self._store.stored_batches(run_id)
        left = [batch for batch in shard.batches if batch.number not in stored]

        devices = {batch.device for batch in left}
        # One probe is enough to find that there is no GPU.
        probe = wave.probes(settings.timing.processes if "cpu" in devices else 1)[0]
        try:
            self._models = {device: probe.ask("device_model", device=device) for device in devices}
            build = probe.ask("describe_build")
        except ProbeFailure as failure:
            raise WorkError(f"the target cannot describe its build: {failure}") from None
        self._machines = {d: describe_machine(model or "") for d, model in self._models.items()}
        self._common = build | {
            "torch_date": date.fromisoformat(build["torch_date"]),
            "run_id": run_id,
            "started_at": plan.started_at,
            "track": plan.track,
            "target": settings.resolve_target().name,
            "threads": settings.timing.threads,
            "method_version": METHOD_VERSION,
            "allocator": allocator_setting(settings.timing),
            "pinned_cores": wave.cores,
        }
        self.batches = [batch for batch in left if self._models[batch.device] is not None]
        for batch in left:
            if self._models[batch.device] is None:  # There is nothing to time, and so no task.
                skipped = Measurement("skipped", f"no {batch.device} device")
                self._write(batch, [self._row(case, skipped, 0) for case in batch.cases])
        self._progress = ShardProgress(shard.pool, sum(len(b.cases) for b in self.batches))

    def time_batch(self, batch: Batch) -> None:
        rows = []
        for case in batch.cases:
            started = time.monotonic()
            measurement = self._wave.measure(case)
            duration_s = time.monotonic() - started
            rows.append(self._row(case, measurement, duration_s))
            self._progress.advance(duration_s)
        self._write(batch, rows)

    def close(self) -> None:
        self._progress.close()

    def _write(self, batch: Batch, rows: list[dict[str, Any]]) -> None:
        self._store.write_results(self._common["run_id"], batch.number, rows)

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
    with (
        open_wave(settings.resolve_target(), settings.timing) as wave,
        closing(ShardWork(settings, run_id, number, wave)) as work,
    ):
        yield work
