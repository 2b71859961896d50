"""The whole of `opbench explain`, and the script and the bug report that an alert offers."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from opbench_tasks.cause.inquiry import Inquiry, inquire
from opbench_tasks.cause.subject import Subject, ends_of, of_alert
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.errors import OpbenchError, WorkError
from opbench_tasks.measure.seats import take_seat
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.wave import open_wave
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.store import Store
from opbench_tasks.summary.causes import bug_report, summarise_alert
from opbench_tasks.targets.builds import Build, describe, device_models
from opbench_tasks.targets.resolve import resolve
from opbench_tasks.track.listing import find_alert, list_alerts

TRACES = ("candidate.trace.json", "baseline.trace.json")
_log = logging.getLogger("opbench")


@dataclass(frozen=True)
class Explained:
    baseline: Build
    candidate: Build
    testbed: str
    inquiry: Inquiry


def explain(
    settings: Settings, subject: Subject, baseline: Target, candidate: Target, folder: Path | None
) -> Explained:
    """The traces go into the folder."""
    case, timing = subject.case, subject.timing
    with ExitStack() as stack:
        stack.enter_context(take_seat(timing, (candidate, baseline), case.device == "cuda"))
        sides = [
            stack.enter_context(settings.cache.ready(resolve(t))) for t in (candidate, baseline)
        ]
        with open_wave(sides, timing) as wave:
            pairs = [(probes[0], side) for probes, side in zip(wave.sides(1), sides, strict=True)]
            new, old = (Build.of(side, describe(probe, side)) for probe, side in pairs)
            model = device_models(*pairs[0], {case.device}).get(case.device, "")
        trial = Trial(case, settings.compare, 1)
        settle([trial], sides, subject.thorough, settings.compare)
        if not trial.result.ratio and trial.result.verdict != "candidate failed":
            raise WorkError(f"{subject}: {trial.result.verdict}: {trial.result.reason}")
        _log.info("Profiling")
        inquiry = Inquiry(case, trial.result)
        inquire([inquiry], sides, timing, [folder / name for name in TRACES] if folder else [])
    return Explained(old, new, str(describe_machine(model)["testbed"]), inquiry)


def script_of(settings: Settings, alert_id: str) -> str:
    """The one that the night stored. If it stored none, one is made here."""
    store = Store(settings.store)
    _, alert = find_alert(store, alert_id)
    rows = store.read_comparisons(alert.opened_run, ["case_id", "testbed", "script"])
    stored = {(row["case_id"], row["testbed"]): row["script"] for row in rows if row["script"]}
    for member in alert.first_members():
        if script := stored.get(member.place[:2]):
            return str(script)
    _log.info("The night stored no script for this alert, so its builds are run here")
    good, bad = (build.target for build in ends_of(alert))
    inquiry = explain(settings, of_alert(settings, alert), good, bad, None).inquiry
    if not inquiry.script:
        raise WorkError(str(inquiry.script_note))
    return inquiry.script


def bug_report_of(settings: Settings, alert_id: str) -> str:
    find_alert(Store(settings.store), alert_id)
    try:
        script = script_of(settings, alert_id)
    except OpbenchError as error:
        _log.warning("The report has no script: %s", error)
        script = None
    [row] = [row for row in list_alerts(Store(settings.store)) if row["alert_id"] == alert_id]
    return bug_report(summarise_alert(row, settings), script)
