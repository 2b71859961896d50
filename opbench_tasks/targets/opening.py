"""Opens a target: installs it, starts probes in it, and asks them which build it holds."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from opbench_probe.base.protocol import KEPT_FILES, digest
from opbench_probe.messages.describing import DescribeBuild, DigestTorch, FindDeviceModel
from opbench_probe.messages.wire import Reply, Request
from opbench_tasks.base.errors import OpbenchError, WorkError
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.target import ExpectedBuild, Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import Wave, open_wave
from opbench_tasks.targets.builds import Build, BuildReplaced
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.code import Code, changed_parts, survey
from opbench_tasks.targets.trees import with_suite


@dataclass(eq=False)
class OpenTarget:
    """An installed target, with probes that can describe its build and list its cases."""

    resolved: Target
    ready: Target  # The installed target, from which further waves can be opened.
    wave: Wave  # Its probes start on first use, and may be closed early.
    cache: Cache
    files: Sequence[str]  # The suite's files. The code that they use makes up the build.
    # These are cached by hand, because cached_property in Python 3.11 has one lock for all
    # instances, and would keep two targets from being surveyed at once.
    _code: Code | None = None
    _columns: dict[str, Any] | None = None

    @property
    def loaded_files(self) -> list[str]:
        """The suite's files to load, except libraries that the kept copy has a version of."""
        copies = {file: Path(f"{self._copy}/{KEPT_FILES}{file}") for file in self.files}
        return [
            f
            for f, copy in copies.items()
            if not self._copy or copy.is_symlink() or not copy.exists()
        ]

    @property
    def code(self) -> Code:
        """All the code that the suite uses in this target.

        Read this before building any case, since a case may import further modules and so change
        the result.
        """
        if not self._code:
            # Built-in files have relative paths.
            files = [f for f in self.loaded_files if Path(f).is_absolute()]
            digests = Path(self._copy, "digests") if self._copy else self.cache.digests
            with self._describing():
                self._code = survey(self.wave, files, self.ready.packages, digests)
        return self._code

    @property
    def columns(self) -> dict[str, Any]:
        """The columns of the results that describe the build."""
        if not self._columns:
            content_id = self.code.content_id
            columns = asdict(self.ask(DescribeBuild(self.ready.packages)))
            columns["versions"] |= self.ready.commits
            columns["torch_date"] = date.fromisoformat(columns["torch_date"])
            self._columns = columns | {"build_id": _build_id(content_id, columns["versions"])}
        return self._columns

    @property
    def build(self) -> Build:
        target = replace(self.resolved, expected=None)
        return replace(Build.of(target, self.columns), parts=self.code.parts)

    def device_models(self, devices: Iterable[str]) -> dict[str, str]:
        """Map each usable device among `devices` to its model name, which is "" for the CPU."""
        models = {device: self.ask(FindDeviceModel(device)) for device in devices}
        return {device: model for device, model in models.items() if model is not None}

    def ask(self, request: Request[Reply]) -> Reply:
        with self._describing():
            return self.wave.probe().ask(request)

    @property
    def _copy(self) -> str | None:
        """The folder of the kept copy that the target runs from, or None if it runs in place."""
        return self.ready.python if self.resolved.expected and self.resolved.expected.copy else None

    @contextmanager
    def _describing(self) -> Iterator[None]:
        try:
            yield
        except ProbeFailure as error:
            raise WorkError(f"target {self.ready.name!r} cannot describe itself: {error}") from None


@contextmanager
def open_target(
    resolved: Target, cache: Cache, timing: Timing, pinned: bool = True, files: Sequence[str] = ()
) -> Iterator[OpenTarget]:
    """Install the target if needed, and yield it, protected from eviction until the block ends.

    If the target stands for an earlier build, its kept copy is tried first and then its original
    location. BuildReplaced is raised if different code is found there.
    """

    def enter(stack: ExitStack, target: Target) -> OpenTarget:
        with ExitStack() as own:
            ready = with_suite(own.enter_context(cache.ready(target)), files)
            wave = own.enter_context(open_wave([ready], timing, pinned))
            opened = OpenTarget(replace(target, sources=ready.sources), ready, wave, cache, files)
            if target.expected:
                _check(opened, target.expected)
            stack.enter_context(own.pop_all())
        return opened

    with ExitStack() as stack:
        if not (expected := resolved.expected) or not expected.copy:
            opened = enter(stack, resolved)
        else:
            try:
                opened = enter(stack, resolved)
            except OpbenchError as of_the_copy:
                try:
                    opened = enter(stack, replace(resolved, expected=replace(expected, copy=None)))
                except OpbenchError as in_place:
                    kind = BuildReplaced if isinstance(in_place, BuildReplaced) else WorkError
                    raise kind(f"{in_place}, and {of_the_copy}") from None
        yield opened


def _check(opened: OpenTarget, expected: ExpectedBuild) -> None:
    if not expected.parts:  # A store of format 1 may identify a build by its torch alone.
        if _build_id(opened.ask(DigestTorch()), opened.columns["versions"]) != expected.build_id:
            raise BuildReplaced(f"target {opened.ready.name!r} now holds another build")
        return
    found = opened.code.parts
    # A cached part that no probe loads any more is ignored: the suite has merely stopped using it.
    # Any other missing part may have been removed, and counts as a change.
    installed = {name for name, part in expected.parts.items() if " " in part}
    held: set[str] = set()
    if expected.copy:
        held = set(expected.parts)
    elif opened.resolved.pins:
        held = installed
    names = expected.parts.keys() - (held - found.keys())
    was, now = ({n: parts[n] for n in names if n in parts} for parts in (expected.parts, found))
    if not (changed := ", ".join(changed_parts(was, now))):
        return
    if not expected.copy:
        raise BuildReplaced(f"target {opened.ready.name!r} has changed in {changed}")
    own = [root for root in opened.code.roots if root.path.startswith(str(opened.ready.python))]
    if any(was.get(root.part) != now.get(root.part) for root in own):  # The copy has been modified.
        opened.cache.discard(expected.copy)
    raise BuildReplaced(f"the earlier build's copy differs from that build in {changed}")


def _build_id(content_id: str, versions: dict[str, str]) -> str:
    return digest(content_id, sorted(versions.items())) if versions else content_id
