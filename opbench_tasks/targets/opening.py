"""Installs a target, starts probes in it, and asks them what it holds."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from opbench_probe.protocol import KEPT_FILES, digest
from opbench_tasks.base.errors import OpbenchError, WorkError
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.target import ExpectedBuild, Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import Wave, open_wave
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.code import Code, changed_parts, survey


class BuildReplaced(WorkError):
    """Other code lies where an earlier build was, and no copy here can stand in for it."""


@dataclass(frozen=True)
class OpenTarget:
    resolved: Target
    ready: Target  # As installed, for further waves.
    wave: Wave  # Its probes start when they are first asked, and may be closed early.
    cache: Cache
    files: Sequence[str]  # The suite's. What they use is the build.

    @cached_property
    def code(self) -> Code:
        """Ask for it before a case is made, which may import more than another case would."""
        files = [file for file in self.files if Path(file).is_absolute()]  # The rest are opbench's.
        digests = self.cache.digests
        if (expected := self.resolved.expected) and expected.copy:
            # A library among the suite's files must not be loaded beside its own copy.
            folder = Path(self.ready.python or "")
            copies = {file: Path(f"{folder / KEPT_FILES}{file}") for file in files}
            files = [file for file, c in copies.items() if c.is_symlink() or not c.exists()]
            digests = folder / "digests"
        with self._describing():
            return survey(self.wave, files, digests)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The columns of the results that describe the build."""
        content_id = self.code.content_id
        columns: dict[str, Any] = self.ask("describe_build", packages=self.ready.packages)
        columns["versions"] |= self.ready.commits
        columns["torch_date"] = date.fromisoformat(columns["torch_date"])
        return columns | {"build_id": _build_id(content_id, columns["versions"])}

    @property
    def build(self) -> Build:
        target = replace(self.resolved, expected=None)
        return replace(Build.of(target, self.columns), parts=self.code.parts)

    def device_models(self, devices: Iterable[str]) -> dict[str, str]:
        """Return the model of each device that the target can use. That of a CPU is ""."""
        models = {device: self.ask("device_model", device=device) for device in devices}
        return {device: model for device, model in models.items() if model is not None}

    def ask(self, do: str, **arguments: object) -> Any:
        with self._describing():
            return self.wave.probes(1)[0].ask(do, **arguments)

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
    """Install the target if need be. It is safe from eviction until the block ends.

    One that stands for an earlier build is checked to hold it: its copy, or else its own place.
    """

    def enter(stack: ExitStack, target: Target) -> OpenTarget:
        with ExitStack() as own:
            ready = own.enter_context(cache.ready(target))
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
    if not expected.parts:  # A store of format 1 may know a build by its torch alone.
        if _build_id(opened.ask("torch_id"), opened.columns["versions"]) != expected.build_id:
            raise BuildReplaced(f"target {opened.ready.name!r} now holds another build")
        return
    found = opened.code.parts
    # What a copy no longer loads, the suite has stopped using. In its place, it may be gone.
    names = found.keys() & expected.parts.keys() if expected.copy else expected.parts.keys()
    was, now = ({n: parts[n] for n in names if n in parts} for parts in (expected.parts, found))
    if not (changed := ", ".join(changed_parts(was, now))):
        return
    if not expected.copy:
        raise BuildReplaced(f"target {opened.ready.name!r} has changed in {changed}")
    own = [root for root in opened.code.roots if root.path.startswith(str(opened.ready.python))]
    if any(was.get(root.part) != now.get(root.part) for root in own):  # It has been written to.
        opened.cache.discard(expected.copy)
    raise BuildReplaced(f"its copy does not run the same {changed}")


def _build_id(content_id: str, versions: dict[str, str]) -> str:
    return digest(content_id, sorted(versions.items())) if versions else content_id
