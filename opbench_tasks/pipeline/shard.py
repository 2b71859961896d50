"""Times a shard's batches on one wave of probes, and stores the rows as they come."""

import logging
import statistics
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from opbench_probe.base.protocol import METHOD_VERSION
from opbench_tasks.base.cases import Case
from opbench_tasks.base.deadline import until
from opbench_tasks.base.errors import OpbenchError, UsageError
from opbench_tasks.base.progress import CaseProgress
from opbench_tasks.base.verdicts import Status
from opbench_tasks.discovery.discover import declaring_files
from opbench_tasks.measure.dealing import Timed
from opbench_tasks.measure.job import CANDIDATE, Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.measure.roofline import roofline
from opbench_tasks.measure.spread import median_and_spread
from opbench_tasks.measure.target import allocator_setting
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.wave import open_wave
from opbench_tasks.pipeline.baselines import Baselines
from opbench_tasks.pipeline.edited_files import benchmark_version, digest_files
from opbench_tasks.pipeline.output_checks import OutputChecks
from opbench_tasks.pipeline.scouting import scout
from opbench_tasks.pipeline.surroundings import surroundings_of
from opbench_tasks.pipeline.tonights_build import TonightsBuild
from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.trust import NotTrusted, require_trusted, trust_what_was_planned
from opbench_tasks.store.records import Batch, CoverageGap, Plan, Shard
from opbench_tasks.store.store import Store
from opbench_tasks.targets.opening import OpenTarget, open_target
from opbench_tasks.track.pool_run import Result, read_pool_run
from opbench_tasks.track.snapshots import read_ledger

_SAVE_EVERY_S = 10  # The most work that a killed shard loses.
_log = logging.getLogger("opbench")


class ShardWork:
    """Times the cases of a shard that are not yet in the store."""

    def __init__(self, settings: Settings, store: Store, plan: Plan, number: int) -> None:
        self._settings, self._store, self._whole, self._number = settings, store, plan, number
        self._plan = plan.part([plan.shards[number]])
        self._record = store.read_shard_record(plan.run_id, number)
        self._screening = ExitStack()
        self._rows: dict[int, list[dict[str, Any]]] = {}  # By batch.
        self._checks = OutputChecks(self._record.disagreements)
        self._unsaved: set[int] = set()  # Batches.
        self._timed: Iterator[tuple[Batch, Timed]] | None = None
        self.batches: list[Batch] = []

    @property
    def _shard(self) -> Shard:
        return self._plan.shards[0]

    def start(self, stack: ExitStack, opened: OpenTarget | None) -> None:
        """Install the targets and start the probes. Cases with no device here are skipped."""
        settings, timing, run_id = self._settings, self._settings.timing, self._plan.run_id
        is_scout = self._number in self._whole.scouts and not self._record.build
        devices = {batch.device for batch in self._shard.batches}
        pool = settings.pools.get(self._shard.pool) if is_scout else None
        cuda = "cuda" in devices or bool(pool and pool.takes("cuda"))
        require_trusted(settings, [self._plan.target], self._whole.suite_files())
        stack.enter_context(reserve(timing, self._plan.targets(), cuda))
        ledger = read_ledger(self._store, self._plan.track, before=run_id)
        _log.info("%s: asking the target for its build and devices", self._shard.pool)
        if not opened:
            files = self._whole.suite_files()
            opening = open_target(self._plan.target, settings.cache, timing, files=files)
            opened = stack.enter_context(opening)
            # One interpreter is enough to find that there is no GPU.
            if "cpu" in devices:
                opened.wave.launch(files)
        self._tonight = TonightsBuild(settings, self._plan, opened, stack)
        if self._record.build and read_pool_run(self._store, self._plan).results:
            self._tonight.go_on_with(self._record.build)
        opened = self._tonight.opened
        self._wave = opened.wave
        stack.enter_context(self._screening).callback(opened.wave.close)
        self._check_files(opened)
        if pool:
            self._add_batches(*scout(self._whole, self._number, pool.devices, opened.wave))
        models = opened.device_models({batch.device for batch in self._shard.batches})
        if models:
            self._tonight.keep(ledger, self._store.location)
        files_now = digest_files({case.file for case in self._shard.cases()}, opened.files)
        self._write_record(
            build=self._tonight.build,
            files=files_now | self._record.files,
            surroundings=self._record.surroundings or surroundings_of(opened, timing),
        )

        plan = self._plan.model_copy(update={"files": list(opened.files)})
        self._baselines = Baselines(settings, self._store, plan, ledger, self._tonight.build, stack)
        self._latest = ledger.latest_series
        if left := [batch for batch in self._shard.batches if self._untimed(batch)]:
            self._prepare(left, models)

    def _check_files(self, opened: OpenTarget) -> None:
        """Require that the cases' files are trusted, or are imported by the trusted suite."""
        files = {case.file for case in self._shard.cases()}
        try:
            require_trusted(self._settings, files=files)
        except NotTrusted:
            trust_what_was_planned(
                self._settings, [], declaring_files(opened.wave, self._whole.files)
            )
            require_trusted(self._settings, files=files)

    def _prepare(self, left: list[Batch], models: dict[str, str]) -> None:
        plan, timing, opened = self._plan, self._settings.timing, self._tonight.opened
        pool = self._shard.pool
        for batch in left:  # Read the stored rows now, since the store may be down later.
            begun = len(self._untimed(batch)) < len(batch.cases)
            stored = self._store.read_results(plan.run_id, None, {batch.number}) if begun else []
            # An earlier attempt may have added rows since. Drop them, as they are timed again.
            known = {case.case_id for case in batch.cases} & self._baselines.pool_run.results.keys()
            calls = self._store.read_calls(plan.run_id, {batch.number}) if begun else []
            more = {row["case_id"]: row for row in calls if row["pool"] == pool}
            rows = (row for row in stored if row["case_id"] in known and row["pool"] == pool)
            self._rows[batch.number] = [row | more.get(row["case_id"], {}) for row in rows]
        self._common = opened.columns | {
            "run_id": plan.run_id,
            "started_at": plan.started_at,
            "track": plan.track,
            "pool": self._shard.pool,
            "target": plan.target.name,
            "method_version": METHOD_VERSION,
            "allocator": allocator_setting(timing),
        }
        self.batches = [batch for batch in left if batch.device in models]
        if self.batches and (baseline := self._baselines.open_for_screening()):
            self._screening.close()
            sides = [self._tonight.candidate, baseline]
            self._wave = self._screening.enter_context(open_wave(sides, timing))

        if self._whole.files:
            self._wave.show_ending_probes(self._tonight.note_loaded)

        self._machines = {b.device: describe_machine(models.get(b.device, "")) for b in left}
        if self._shard.pool in plan.lineups:  # Keep its builds apart from other pools'.
            for machine in self._machines.values():
                machine["testbed"] = f"{machine['testbed']}, pool {self._shard.pool}"
        for batch in left:
            if batch.device not in models:  # There is nothing to time, so it gets no task.
                for case in self._untimed(batch):
                    threads, cores = self._wave.lane.threads_and_cores(case)
                    why = f"no {batch.device} device"
                    skipped = Measurement(Status.SKIPPED, why, threads=threads, pinned_cores=cores)
                    self._add(batch, case, [skipped], 0)
                self._save([batch.number])
        progress = CaseProgress(self._shard.pool, sum(len(self._untimed(b)) for b in self.batches))
        self._progress = self._screening.enter_context(closing(progress))

    def time_batch(
        self, batch: Batch, on_progress: Callable[[float], None] = lambda _: None
    ) -> None:
        """Wait for a batch, while the lanes go on to later ones.

        `on_progress` is called now and then with the share of the batch that is done.
        """
        saved_at, rows = time.monotonic(), self._rows[batch.number]
        try:
            while len(rows) < len(batch.cases):
                own, timed = self._next_timed()
                self._add(own, timed.job.case, timed.measurements, timed.duration_s)
                self._progress.advance()
                if len(self._rows[own.number]) == len(own.cases):
                    self._save([own.number])
                if time.monotonic() - saved_at > _SAVE_EVERY_S:
                    self._save(self._unsaved)
                    on_progress(len(rows) / len(batch.cases))
                    saved_at = time.monotonic()
        finally:
            self._save(self._unsaved)
        on_progress(1)

    def _next_timed(self) -> tuple[Batch, Timed]:
        """Return the next timed case. After an error, the next call goes on with the rest."""
        timed, self._timed = self._timed, None
        timed = timed or self._screening.enter_context(closing(self._time_the_rest()))
        found, self._timed = next(timed), timed
        return found

    def _time_the_rest(self) -> Generator[tuple[Batch, Timed], None, None]:
        left = ((batch, case) for batch in self.batches for case in self._untimed(batch))
        tolerance = self._settings.compare.tolerance
        jobs = {
            Job(
                case, limits=True, tolerance=tolerance, checks_a_variant=True, screened=(CANDIDATE,)
            ): batch
            for batch, case in left
        }
        with closing(self._wave.measure_each([*jobs])) as ended:
            yield from ((jobs[timed.job], timed) for timed in ended)

    def confirm(self) -> None:
        """After the last batch, time the undecided cases in fresh waves, and finish the shard."""
        for _ in self._timed or ():  # Let the lanes make their final checks of their probes.
            pass
        self._screening.close()
        self._baselines.settle(lambda: self._tonight.candidate)
        if self.batches:
            self._tonight.check()
        self._write_record(
            [*self._baselines.gaps, *self._checks.coverage_gaps(self._baselines.pool_run)]
        )
        self._store.mark_finished(self._plan.run_id, self._shard.number)

    def _add_batches(self, batches: list[Batch], gaps: list[CoverageGap]) -> None:
        self._record = self._record.model_copy(update={"batches": batches, "lacks": gaps})
        self._whole = self._whole.with_batches(self._number, batches)
        self._plan = self._whole.part([self._whole.shards[self._number]])

    def _write_record(self, gaps: Sequence[CoverageGap] = (), **found: object) -> None:
        every = dict.fromkeys([*self._record.lacks, *self._tonight.gaps, *gaps])
        record = self._record.model_copy(update={**found, "lacks": list(every)})
        if record != self._record:
            self._store.write_shard_record(self._plan.run_id, self._number, record)
            self._record = record

    def _untimed(self, batch: Batch) -> list[Case]:
        timed = self._baselines.pool_run.results
        return [case for case in batch.cases if case.case_id not in timed]

    def _add(self, batch: Batch, case: Case, found: list[Measurement], duration_s: float) -> None:
        row = {
            **self._common,
            **self._machines[case.device],
            **asdict(case),
            **asdict(found[0]),
            "l2_cache": None if case.device == "cpu" else self._settings.timing.l2_cache or "warm",
            "duration_s": duration_s,
        }
        if found[0].samples_us:
            row |= median_and_spread(found[0].samples_us)
            row |= roofline(found[0], row["median_us"], case.direction)
        if found[0].means_us:
            row["mean_us"] = statistics.median(found[0].means_us)
        build, file = self._tonight.build, self._record.files.get(case.file)
        result = Result.of(case, build, row, file)
        threshold = self._settings.report.threshold_percent / 100
        last = self._latest.get(result.place)
        row["benchmark_version"] = benchmark_version(result, last, found[1:], threshold)
        self._rows[batch.number].append(row)
        self._unsaved.add(batch.number)
        self._checks.add(case, found[0].against_reference)
        self._baselines.screen(Result.of(case, build, row, file), self._wave.id, found)

    def _save(self, numbers: Iterable[int]) -> None:
        if self._checks.disagreements != self._record.disagreements:
            self._write_record(disagreements={**self._checks.disagreements})
        for number in sorted(numbers):
            rows = self._rows[number]
            if any(row["status"] == Status.OK for row in rows):
                self._store.write_calls(self._plan.run_id, number, rows)
            self._store.write_results(self._plan.run_id, number, rows)
            self._unsaved.discard(number)
        self._baselines.save_now_and_then()


@contextmanager
def open_shard(
    settings: Settings, run_id: str, number: int, opened: OpenTarget | None = None
) -> Iterator[ShardWork]:
    with until(datetime.now(UTC) + timedelta(hours=settings.deadline_hours)):
        store = Store(settings.store, patient=True, outbox=settings.outbox)
        store.empty_outbox()
        plan = store.read_plan(run_id)
    if not 0 <= number < len(plan.shards):
        raise UsageError(f"run {run_id} has no shard {number}")
    with until(plan.stop_at), ExitStack() as stack:
        stack.callback(store.try_to_send)
        work = ShardWork(settings, store, plan, number)
        work.start(stack, opened)
        yield work


def run_shard(
    settings: Settings,
    run_id: str,
    number: int,
    time_batch: Callable[[ShardWork, Batch], None] = ShardWork.time_batch,
    confirm: Callable[[ShardWork], None] = ShardWork.confirm,
) -> None:
    """Time the shard's cases that are not stored. A scheduler may wrap the steps as its tasks."""
    with open_shard(settings, run_id, number) as work:
        for batch in work.batches:
            time_batch(work, batch)
        confirm(work)


def skip_absent_devices(settings: Settings, plan: Plan, opened: OpenTarget) -> None:
    """Finish the shards whose device is absent, using the planner's probe to save start-ups."""
    for shard in plan.shards:
        # If this fails, the shard is run in the usual way later.
        with suppress(OpbenchError):
            if not opened.device_models({batch.device for batch in shard.batches}):
                with open_shard(settings, plan.run_id, shard.number, opened) as work:
                    work.confirm()


def unfinished_shards(settings: Settings, plan: Plan) -> list[int]:
    with until(plan.deadline):
        finished = Store(settings.store, patient=True).finished_shards(plan.run_id)
    return [shard.number for shard in plan.shards if shard.number not in finished]
