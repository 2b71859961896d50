"""Times a prepared case in rounds. In each round, every probe times one block, in random order."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from opbench_probe.messages.timing import TimeControl, TimeStretch
from opbench_tasks.base.verdicts import Reason, Status
from opbench_tasks.measure import stretches
from opbench_tasks.measure.contenders import Contender, Round, turns_of, working
from opbench_tasks.measure.gpu_watch import GpuWatch
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.spread import FAR_APART, block_scatter, median_us, process_times
from opbench_tasks.measure.timing import Timing

_FEWEST_ROUNDS = 3  # A median of three survives one disturbed block.
_FIRST_ROUNDS = 6  # These first rounds show how many more are worth running.
_KERNEL_ROUNDS = 5  # Kernel times vary less between blocks than between replicates.
_LEAST_SCATTER = 0.01  # The smallest relative scatter that is assumed between processes.
_DRIFTS = (
    "its time drifts from call to call, {}: the benchmark keeps state that opbench cannot "
    "restore, such as a counter. Reset that state in forward"
)

# Takes a case's footprint in bytes, as `CacheBudget.claim` does.
ClaimCache = Callable[[int], AbstractContextManager[None]]


def time_rounds(
    job: Job,
    contenders: Sequence[Contender],
    further: Sequence[Contender],
    timing: Timing,
    setup_s: float,
    claim_cache: ClaimCache,
) -> dict[int, Measurement]:
    """Time the contenders in rounds, and return their measurements by contender number.

    `further` holds the same cases under other timers; their samples go into `by_other_timers`.
    `setup_s` is the time that preparing the case took, which affects how many rounds are
    worthwhile.
    """
    built = [one.built[0] for one in working(contenders)]
    probes = {probe for one in contenders for probe in one.probes}
    # Checking the GPU for other processes takes a second, and in the caller's process it would
    # detect the caller's own work.
    is_on_cuda = any(one.device.startswith("cuda") for one in built)
    watch = GpuWatch(is_on_cuda and not job.is_in_one_process, len(probes))
    claim = partial(claim_cache, max((one.footprint_bytes for one in built), default=0))
    with claim():
        rounds = _take_turns([*contenders, *further], timing, job.effort, setup_s, watch)
    if not watch.accepts_case():
        rounds = []
    if rounds:
        _look_further(job, contenders, rounds, claim)

    def measurement(one: Contender) -> Measurement:
        if one.failure:
            return one.as_failed()
        if len(rounds) < min(timing.rounds, _FEWEST_ROUNDS):
            why, code = watch.disturbances[-1], Reason.GPU_DISTURBED
            return watch.annotate(Measurement(Status.SKIPPED, why, skip_reason=code))
        others = {own.timer: own.samples_us(rounds) for own in further if own.number == one.number}
        return watch.annotate(replace(one.measurement(rounds), by_other_timers=others or None))

    return {one.number: measurement(one) for one in contenders}


def _take_turns(
    contenders: list[Contender], timing: Timing, effort: int, setup_s: float, watch: GpuWatch
) -> list[Round]:
    rounds: list[Round] = []
    are_kernels = all(one.timer in ("graph", "events") for one in working(contenders))
    wanted = effort * (min(timing.rounds, _KERNEL_ROUNDS) if are_kernels else timing.rounds)
    started_s = time.monotonic()
    deadline = started_s + timing.case_budget_s * len(contenders) * effort
    while len(rounds) < wanted and len(watch.disturbances) <= wanted and working(contenders):
        if len(rounds) >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        # With a baseline to compare against, the control workload is timed in the first round only.
        control = len(contenders) == 1 or not rounds
        blocks = {(one, p): one.ask(p, one.block(control)) for one, p in turns_of(contenders)}
        if watch.accepts_round():
            rounds.append(blocks)
            if len(rounds) == _FIRST_ROUNDS and not are_kernels and working(contenders):
                samples = [one.samples_us(rounds) for one in working(contenders)]
                round_s = (time.monotonic() - started_s) / len(rounds)
                wanted = min(wanted, effort * _worthwhile_rounds(samples, setup_s / round_s))
    return rounds


def _worthwhile_rounds(by_contender: list[list[list[float]]], setup_in_rounds: float) -> int:
    """Return the number of rounds that gives the most precision for the time spent.

    This is Neyman allocation: it weighs the scatter between blocks, which more rounds reduce,
    against the scatter between processes, which only further waves reduce. `setup_in_rounds` is the
    cost of a new wave, in rounds.
    """
    medians_us = zip(by_contender, map(median_us, by_contender), strict=True)
    samples = [[us / median for us in probe] for own, median in medians_us for probe in own]
    # Clipping outliers inflates the variance by this factor.
    of_blocks = 1.3 * block_scatter(samples) ** 2
    seen = statistics.pvariance(map(math.log, process_times(samples)))
    of_processes = max(min(seen - of_blocks / len(samples[0]), of_blocks), _LEAST_SCATTER**2)
    return max(_FIRST_ROUNDS, round(math.sqrt(setup_in_rounds * of_blocks / of_processes)))


def _look_further(
    job: Job,
    contenders: Sequence[Contender],
    rounds: list[Round],
    claim: Callable[[], AbstractContextManager[None]],
) -> None:
    """Screen the contenders for drift and for occasional pauses, using longer runs of calls.

    A contender whose time drifts is marked as failed. If any contender pauses, the mean time of
    each contender is measured in every probe.
    """
    able = [one for one in working(contenders) if _pieces(one, job)]
    is_uneven, due = job.uneven, [one for one in able if one.number in job.screened]
    times_us = [median_us(one.samples_us(rounds)) for one in able]
    # A large change may be confirmed after this one wave, and pauses in the baseline could explain
    # all of it, so both builds are screened.
    if due and not job.variants and max(times_us) > FAR_APART * min(times_us):
        due = [*able]
    for one in due:
        # A drift counts only if two probes both show it.
        found = (
            stretches.screen(
                _stretch(one, p), _pieces(one, job), _piece_calls(one), _control(one, p)
            )
            for p in one.probes[:2]
        )
        first = next(found)
        is_uneven |= first.is_uneven
        if first.drift and all(other.drift for other in found):
            one.fail(ProbeFailure(Status.ERROR, _DRIFTS.format(first.drift)))
            due += [other for other in able if other not in due]
    if is_uneven:
        with claim():
            means_ns = {
                (one, p): stretches.mean_ns(_stretch(one, p), _pieces(one, job))
                for one, p in turns_of(able)
            }
        for one in able:
            one.means_us = [means_ns[one, p] / _piece_calls(one) / 1e3 for p in one.probes]


def _piece_calls(contender: Contender) -> int:
    return max(1, contender.size.calls // stretches.PIECES_IN_A_BLOCK)


def _pieces(contender: Contender, job: Job) -> int:
    """Return how many pieces a screening stretch of this contender has, or 0 to skip screening.

    A CUDA graph only replays recorded kernels, so it never pauses and is not screened.
    """
    if contender.timer == "graph":
        return 0
    return stretches.pieces_for(
        _piece_calls(contender) * contender.size.call_ns, job.is_in_one_process
    )


def _stretch(contender: Contender, probe: Probe) -> stretches.Ask:
    def ask(skipped: int, pieces: int) -> list[float]:
        calls = _piece_calls(contender)
        lead_calls = contender.size.lead_calls + skipped * calls
        request = TimeStretch(contender.timer, lead_calls, calls, pieces, contender.slot)
        return contender.ask(probe, request) or [1.0] * pieces

    return ask


def _control(contender: Contender, probe: Probe) -> Callable[[], float]:
    return lambda: contender.ask(probe, TimeControl()) or 1
