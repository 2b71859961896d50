"""Identifies the build that a shard times, keeps a copy, and checks that it did not change."""

from contextlib import ExitStack, suppress
from functools import cached_property

from opbench_probe.messages.describing import ListStrays
from opbench_probe.surveying.contents import digests_of
from opbench_tasks.base.errors import OpbenchError, WorkError
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.target import Target
from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.trust import require_trusted
from opbench_tasks.store.records import CoverageGap, Plan
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.keeping import beside_the_copies, keep_copy, with_copy
from opbench_tasks.targets.nightlies import with_main_commit
from opbench_tasks.targets.opening import OpenTarget, open_target
from opbench_tasks.track.ledger import Ledger


class TonightsBuild:
    def __init__(
        self, settings: Settings, plan: Plan, opened: OpenTarget, stack: ExitStack
    ) -> None:
        self._settings, self._plan, self._stack = settings, plan, stack
        self.opened, self.build = opened, opened.build
        self.gaps: list[CoverageGap] = []
        self._strays: set[str] = set()

    def go_on_with(self, begun: Build) -> None:
        """Switch to the build with which the shard began, if the target has changed since."""
        if begun.key != self.build.key:
            self.opened.wave.close()
            cache, timing, files = self._settings.cache, self._settings.timing, self.opened.files
            try:
                require_trusted(self._settings, [begun.as_target()])
                opening = open_target(begun.as_target(), cache, timing, files=files)
                self.opened, self.build = self._stack.enter_context(opening), begun
            except OpbenchError as error:
                why = f"the shard was begun on {begun}, so start a new run: {error}"
                raise WorkError(why) from None

    def keep(self, ledger: Ledger, store: str) -> None:
        """Keep a copy of the build, and protect the builds that the track needs from eviction."""
        plan, is_copy = self._plan, bool(self.opened.resolved.expected)
        kept = self.build if is_copy else with_copy(self.opened)
        needed = [kept, *ledger.needed_builds(plan.run_id).values()]
        needed += [alert.first_bad for alert in ledger.alerts if ledger.is_watched(alert)]
        owner = f"{store} {plan.track} {plan.shards[0].pool}"
        self._settings.cache.keep(owner, [*map(Build.as_target, needed), *plan.targets()])
        try:
            if not is_copy:
                keep_copy(self.opened)
            self.build = kept
        except OpbenchError as error:
            why = f"{self.build}: {error}. Once it has changed, no run can be timed beside it"
            self.gaps.append(CoverageGap(what="the build could not be kept", why=why))
        self.build = with_main_commit(self.build, self._settings.report.repository)

    @cached_property
    def candidate(self) -> Target:
        """The target to time beside another build."""
        return beside_the_copies(self.opened, self.build, self._settings.timing, self._stack)

    def note_loaded(self, probe: Probe) -> None:
        """Record the user's code that a probe has loaded from outside the build."""
        roots = [*(root.path for root in self.opened.code.roots), *self.opened.files]
        with suppress(ProbeFailure):  # The last case may have broken the probe.
            self._strays.update(probe.ask(ListStrays(roots)))

    def check(self) -> None:
        """Report code from outside the build, and parts of the build that changed during timing."""
        if names := sorted(self._strays):
            why = f"{', '.join(names)}: import or load it at the top of a benchmark file"
            self.gaps.append(CoverageGap(what="code ran that is not part of the build", why=why))
        digests, changed = str(self._settings.cache.digests), set()
        for root in self.opened.code.roots if self.build.copy else ():
            if digests_of(root.path, root.files, digests, root.installed) != root.files:
                changed.add(root.part)
        if changed:
            why = f"{', '.join(sorted(changed))}: void this run, and run it again"
            self.gaps.append(CoverageGap(what="the build changed while it was timed", why=why))
