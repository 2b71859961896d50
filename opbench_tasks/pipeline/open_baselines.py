"""Opens a baseline for a shard, and checks that it really is the earlier build."""

from contextlib import ExitStack, closing
from dataclasses import dataclass

from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Reason
from opbench_tasks.measure.target import Target
from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.trust import require_trusted_baseline
from opbench_tasks.store.records import Plan
from opbench_tasks.targets.builds import Build, BuildReplaced
from opbench_tasks.targets.keeping import beside_the_copies, keep_copy, with_copy
from opbench_tasks.targets.nightlies import with_main_commit
from opbench_tasks.targets.opening import OpenTarget, open_target


@dataclass(frozen=True)
class OpenBaseline:
    build: Build
    ready: Target | None
    problem: str | None = None  # Why it could not be opened.
    doubt: str | None = None  # Why parts of it may be tonight's code.
    problem_code: Reason = Reason.BUILD_UNAVAILABLE

    @classmethod
    def replaced(cls, build: Build, why: object) -> "OpenBaseline":
        problem = f"an earlier build has been replaced where it was installed: {why}"
        return cls(build, None, problem, problem_code=Reason.BUILD_REPLACED)


def open_baseline(
    settings: Settings, plan: Plan, wanted: Target | Build, stack: ExitStack
) -> OpenBaseline:
    """Open the baseline. If that fails, return the reason, so that the run can go on without."""
    build = wanted if isinstance(wanted, Build) else Build(wanted, "", "unknown", None, {})
    target = wanted.as_target() if isinstance(wanted, Build) else wanted
    try:
        require_trusted_baseline(settings, target)
        opening = open_target(target, settings.cache, settings.timing, files=plan.suite_files())
        with closing((opened := stack.enter_context(opening)).wave):
            if isinstance(wanted, Build):
                return OpenBaseline(build, opened.ready, doubt=_doubt(build, opened))
            build = with_main_commit(_kept_if_possible(opened), settings.report.repository)
        return OpenBaseline(build, beside_the_copies(opened, build, settings.timing, stack))
    except BuildReplaced as error:
        if build.copied_to in (None, settings.cache.name):
            return OpenBaseline.replaced(build, error)
        return OpenBaseline(build, None, f"only another worker has the earlier build: {error}")
    except OpbenchError as error:
        return OpenBaseline(build, None, str(error))


def _kept_if_possible(opened: OpenTarget) -> Build:
    """Keep a copy of a named baseline. An alert may need it after the original has changed."""
    build = with_copy(opened)
    try:
        keep_copy(opened)
    except OpbenchError:
        return opened.build
    return build


def _doubt(build: Build, opened: OpenTarget) -> str | None:
    if not build.parts:
        own = sorted({root.part for root in opened.code.roots if not root.installed})
        return f"{build} is known by its torch alone, and ran {', '.join(own)}" if own else None
    new = sorted(opened.code.parts.keys() - build.parts.keys())
    return f"{build} had no {', '.join(new)}, and ran today's" if new else None
