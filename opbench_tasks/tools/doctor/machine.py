"""Checks whether this machine is quiet enough for timing."""

import math
import statistics
from collections.abc import Iterator
from pathlib import Path

import psutil

from opbench_tasks.base.cases import Selection
from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.cards import visible_cards
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.measure.spread import process_times
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave
from opbench_tasks.settings.model import Settings
from opbench_tasks.tools.doctor.checks import Check, CheckStatus, warn_unless
from opbench_tasks.tools.doctor.gpu_checks import check_card

_BUSY_CORES = 0.25
_QUIET_PERCENT = 1.5  # With more noise than this, most unchanged cases must be timed again.
_SAMPLE = Selection(operators=("abs", "add", "bmm", "relu"), devices=("cpu",))


def check_machine(settings: Settings) -> Iterator[Check]:
    yield check_governor(Path("/sys/devices/system/cpu"))
    try:
        with reserve(settings.timing, [Target()]):
            busy = sum(psutil.cpu_percent(interval=2, percpu=True)) / 100
            remedy = "stop the other work, or keep it off the cores in timing.cores"
            yield warn_unless(busy < _BUSY_CORES, "load", f"{busy:.1f} cores are busy", remedy)
            for card in visible_cards():
                yield check_card(card)
            yield _check_noise(settings.timing)
    except OpbenchError as error:
        yield Check(
            "noise",
            CheckStatus.FAILED,
            str(error),
            "fix this error so that the noise can be measured",
        )


def check_governor(cpus: Path) -> Check:
    names = {file.read_text().strip() for file in cpus.glob("cpu*/cpufreq/scaling_governor")}
    found = ", ".join(sorted(names)) or "the system reports none, as is usual in a virtual machine"
    remedy = "sudo cpupower frequency-set --governor performance"
    return warn_unless(names <= {"performance"}, "governor", found, remedy)


def _check_noise(timing: Timing) -> Check:
    with open_wave([Target()], timing) as wave:
        # Compiling a case would take longer than all the other checks.
        cases = [case for case in discover(wave, _SAMPLE).cases if case.mode == "eager"]
        measured = [wave.measure(case, inspect=False)[0] for case in cases]
    times_us = [process_times(m.samples_us) for m in measured if m.samples_us and m.samples_us[1:]]
    if not times_us:
        found = "measuring the noise needs at least two processes per case"
        return Check("noise", CheckStatus.WARNING, found, "raise timing.processes")
    percent = 100 * statistics.median(statistics.stdev(map(math.log, own)) for own in times_us)
    found = f"identical processes differ by {percent:.1f}% (the median of {len(times_us)} cases)"
    remedy = "verdicts will be slow: use a dedicated machine without turbo, or more processes"
    return warn_unless(percent < _QUIET_PERCENT, "noise", found, remedy)
