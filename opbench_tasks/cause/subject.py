"""Chooses the case to bisect or explain: an alert's largest change, or a case named by the user."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opbench_probe.base.choices import unknown
from opbench_tasks.base.cases import Case
from opbench_tasks.base.errors import OpbenchError, UsageError, WorkError
from opbench_tasks.base.wording import case_title, direction_and_mode
from opbench_tasks.compare.rules import Rules
from opbench_tasks.discovery.discover import discover
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.trust import require_trusted
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.opening import open_target
from opbench_tasks.targets.resolve import resolve
from opbench_tasks.track.alerts import Alert, AlertKind

# A single case gets this many times more rounds, which cost little compared with starting a wave.
EFFORT = 3


@dataclass(frozen=True)
class Subject:
    case: Case
    timing: Timing
    kind: AlertKind = AlertKind.SLOWER
    files: tuple[str, ...] = ()  # The suite's files, whose imports define a build.
    shares_a_launch_shift: bool = False

    def judged_by(self, rules: Rules) -> Rules:
        """Return the rules to judge this case by.

        If it is part of a shift shared by many launches, the launch threshold is lowered to the
        ordinary one, since such a shift may be too small to pass it.
        """
        lower = replace(rules, launch_threshold_percent=rules.threshold_percent)
        return lower if self.shares_a_launch_shift else rules

    @property
    def thorough(self) -> Timing:
        rounds, budget_s = self.timing.rounds * EFFORT, self.timing.case_budget_s * EFFORT
        return replace(self.timing, rounds=rounds, case_budget_s=budget_s)

    def __str__(self) -> str:
        return case_title(vars(self.case))


def ends_of(settings: Settings, alert: Alert) -> tuple[Build, Build]:
    """Return the alert's last good and first bad builds.

    Raise if the good build no longer exists, or if the settings do not trust one of the builds.
    """
    if not alert.last_good.runs_beside(alert.first_bad.target):
        raise UsageError(
            "the alert's last good build cannot be run: it has been replaced where it was installed"
        )
    require_trusted(settings, [alert.last_good.as_target(), alert.first_bad.as_target()])
    return alert.last_good, alert.first_bad


def of_alert(
    settings: Settings, alert: Alert, name: str | None = None, direction: str | None = None
) -> Subject:
    members = alert.members if name else alert.first_members()
    plans = [*map(Store(settings.store).read_plan, sorted({m.joined_run for m in members}))]
    planned = {case.case_id: case for plan in plans for case in plan.cases()}
    cases = [planned[case_id] for case_id in dict.fromkeys(m.case_id for m in members)]
    case = _named(cases, name, direction) if name else cases[0]
    if not case:
        raise UsageError(unknown("case of the alert", str(name), {c.case_name for c in cases}))
    member = next(member for member in members if member.case_id == case.case_id)
    require_trusted(settings, files=[*plans[0].suite_files(), case.file])
    threads = settings.timing.threads if case.has_own_threads else member.threads
    return Subject(
        case,
        replace(settings.timing, threads=threads),
        alert.kind_for(member),
        tuple(plans[0].suite_files()),
        member.shares_a_launch_shift,
    )


def by_name(
    settings: Settings, targets: Sequence[Target], name: str, direction: str | None
) -> Subject:
    """Find the case with this name or id in one of `targets`.

    Some builds may be broken, so the last is tried first, then the first, and then the middle one.
    """
    # Report a bad suite path before installing anything.
    files = tuple(suite_files(settings.selection))
    errors = []
    for number in dict.fromkeys([len(targets) - 1, 0, len(targets) // 2]):
        try:
            case = _find(settings, targets[number], name, direction)
            return Subject(case, settings.timing, files=files)
        except _NoSuchCase:
            raise
        except OpbenchError as error:
            errors.append(error)
    raise errors[0]


class _NoSuchCase(UsageError):
    """The name matches no case, or several. Trying another build would not help."""


def _find(settings: Settings, target: Target, name: str, direction: str | None) -> Case:
    with (
        reserve(settings.timing, [target]),
        open_target(
            resolve(target, settings.cache.downloads), settings.cache, settings.timing, pinned=False
        ) as opened,
    ):
        logging.getLogger("opbench").info("Looking for the case")
        for tag in dict.fromkeys([settings.tag, "all"]):
            try:
                found = discover(opened.wave, replace(settings.selection, tag=tag))
            except UsageError:
                if tag == "all":
                    raise
                continue
            if case := _named(found.cases, name, direction):
                return case
    names = {case.case_name for case in found.cases if direction in (None, case.direction)}
    why = unknown(f"{direction} case" if direction else "case", name, names)
    if found.broken_files:
        raise WorkError("\n".join([why, *map(str, found.broken_files)]))
    raise _NoSuchCase(why)


def _named(cases: Sequence[Case], name: str, direction: str | None) -> Case | None:
    found = [c for c in cases if name in (c.case_name, c.case_id)]
    found = [case for case in found if direction in (None, case.direction)]
    found = [case for case in found if case.direction == "forward"] or found
    found = [case for case in found if case.tag == found[0].tag]
    if len(found) > 1:
        ways = {c.case_id: f"{c.op}, {direction_and_mode(c.direction, c.mode)}" for c in found}
        ids = ", ".join(f"{case_id} ({way})" for case_id, way in ways.items())
        raise _NoSuchCase(f"several cases are named {name!r}; give --case one of their ids: {ids}")
    return found[0] if found else None
