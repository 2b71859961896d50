"""Implements `opbench explain`."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.cause.inquiry import Inquiry, inquire
from opbench_tasks.cause.subject import Subject
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.settings.model import Settings
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.opening import open_target
from opbench_tasks.targets.resolve import resolve

TRACES = ("candidate.trace.json", "baseline.trace.json")
_log = logging.getLogger("opbench")


@dataclass(frozen=True)
class Explanation:
    baseline: Build
    candidate: Build
    testbed: str
    inquiry: Inquiry


def explain(
    settings: Settings, subject: Subject, baseline: Target, candidate: Target, folder: Path | None
) -> Explanation:
    """Time and profile the case in both builds. If `folder` is given, write the traces to it."""
    case, timing = subject.case, subject.timing
    with ExitStack() as stack:
        stack.enter_context(reserve(timing, (candidate, baseline), case.device == "cuda"))
        new, old = (
            stack.enter_context(
                open_target(resolve(target), settings.cache, timing, files=subject.files)
            )
            for target in (candidate, baseline)
        )
        model = new.device_models([case.device]).get(case.device, "")
        builds, sides = (old.build, new.build), [new.ready, old.ready]
        for side in new, old:
            side.wave.close()
        trial = Trial(case, subject.judged_by(settings.compare), 1)
        settle([trial], sides, subject.thorough, settings.compare)
        if not trial.result.ratio and trial.result.verdict != Verdict.CANDIDATE_FAILED:
            raise WorkError(f"{subject}: {trial.result.verdict}: {trial.result.reason}")
        _log.info("Profiling")
        inquiry = Inquiry(case, trial.result)
        inquire([inquiry], sides, timing, [folder / name for name in TRACES] if folder else [])
    return Explanation(*builds, str(describe_machine(model)["testbed"]), inquiry)
