"""Whether timing on a GPU agrees with Triton's, raises no false alarm and finds a small change."""

import importlib.resources
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.base.verdicts import CHANGED, Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.seats import take_seat
from opbench_tasks.measure.spread import median_and_spread
from opbench_tasks.measure.target import Target, private_copy
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.commands import run_for
from opbench_tasks.targets.opening import open_target
from opbench_tasks.tools.doctor.checks import Check, CheckStatus, fail_unless

_SHORTEST_US, _AGREEMENT = 20, 0.05
_RULES = Rules(threshold_percent=1.5)  # Half of what is planted.
_REMEDY = "free the GPU and lock its clocks (nvidia-smi --lock-gpu-clocks), then check again"


def do_bench_us(target: Target) -> dict[str, float]:
    with private_copy() as code, scratch_folder("check") as folder:
        found = Path(folder, "times.json")
        command = [target.interpreter(), "-m", "opbench_suite._gpu_check", str(found)]
        run_for(target, "Triton's do_bench", command, cwd=str(code))
        return dict(json.loads(found.read_text()))


def check_gpu(
    target: Target,
    device: str = "cuda",
    timing: Timing = Timing(),  # noqa: B008
    reference_us: Callable[[Target], Mapping[str, float]] = do_bench_us,
) -> Iterator[Check]:
    with take_seat(timing, cuda=True):
        with open_target(target, Cache(), timing) as opened:
            model = opened.device_models([device]).get(device)
            if model is None:
                raise UsageError(f"target {target.name!r} has no {device} device")
            cases = discover(opened.wave, Selection(devices=(device,), suite=(_suite(),))).cases
        yield Check("card", CheckStatus.OK, model or device)
        theirs_us = reference_us(target)
        # do_bench flushes the cache. These kernels outgrow it, so a warm graph must agree as well.
        for own in replace(timing, l2_cache="flushed"), timing:
            agreement = check_agreement(_times_us(cases, target, own), theirs_us)
            yield replace(agreement, check=f"do_bench, {own.l2_cache}")
        rows = _compare(cases, replace(target, env={"PLANTED": "1"}), target, timing)
    yield from check_verdicts(rows)


def check_agreement(own_us: Mapping[str, float | None], theirs_us: Mapping[str, float]) -> Check:
    off = {op: (own_us[op] or 0) / us - 1 for op, us in theirs_us.items() if us > _SHORTEST_US}
    found = ", ".join(f"{op} {share:+.1%}" for op, share in off.items()) or "no kernel over 20 µs"
    return fail_unless(
        off and max(map(abs, off.values())) <= _AGREEMENT, "do_bench", found, _REMEDY
    )


def check_verdicts(rows: Mapping[bool, list[Comparison]]) -> Iterator[Check]:
    """Judge the comparisons, which are keyed by whether a slowdown was planted."""
    verdicts = [row.verdict for row in rows[False]]
    alarms, same = sum(verdict in CHANGED for verdict in verdicts), verdicts.count(Verdict.SAME)
    found = f"{alarms} false alarms and {same} same, of {len(verdicts)} cases"
    yield fail_unless(same and not alarms, "against itself", found, _REMEDY)
    caught = sum(row.verdict == Verdict.SLOWER for row in rows[True])
    found = f"found in {caught} of {len(rows[True])} cases"
    yield fail_unless(caught == len(rows[True]), "3% slowdown", found, _REMEDY)


def _times_us(cases: list[Case], target: Target, timing: Timing) -> dict[str, float | None]:
    times_us = {}
    with open_wave([target], timing) as wave:
        for case in (case for case in cases if case.params["calls"] == "1"):
            [measured] = wave.measure(case)
            if not measured.samples_us:
                raise WorkError(f"{case.op} cannot be timed: {measured.error}")
            times_us[case.op] = median_and_spread(measured.samples_us)["median_us"]
    return times_us


def _compare(
    cases: list[Case], candidate: Target, baseline: Target, timing: Timing
) -> dict[bool, list[Comparison]]:
    trials = [Trial(case, _RULES, len(cases)) for case in cases]
    settle(trials, [candidate, baseline], timing, _RULES)
    rows: dict[bool, list[Comparison]] = {False: [], True: []}
    for trial in trials:
        rows[trial.case.params["calls"] != "1"].append(trial.result)
    return rows


def _suite() -> str:
    return str(importlib.resources.files("opbench_suite") / "_gpu_check.py")
