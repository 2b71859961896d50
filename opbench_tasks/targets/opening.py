"""Installs a target, starts probes in it, and asks them what it holds."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from opbench_probe.protocol import digest
from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import Wave, open_wave
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.cache import Cache


@dataclass(frozen=True)
class OpenTarget:
    resolved: Target
    ready: Target  # As installed, for further waves.
    wave: Wave  # Its probes start when they are first asked, and may be closed early.

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The columns of the results that describe the build."""
        columns: dict[str, Any] = self._ask("describe_build", packages=self.ready.packages)
        columns["versions"] |= self.ready.commits
        columns["torch_date"] = date.fromisoformat(columns["torch_date"])
        if columns["versions"]:
            columns["build_id"] = digest(columns["build_id"], sorted(columns["versions"].items()))
        return columns

    @property
    def build(self) -> Build:
        return Build.of(self.resolved, self.columns)

    def device_models(self, devices: Iterable[str]) -> dict[str, str]:
        """Return the model of each device that the target can use. That of a CPU is ""."""
        models = {device: self._ask("device_model", device=device) for device in devices}
        return {device: model for device, model in models.items() if model is not None}

    def _ask(self, do: str, **arguments: object) -> Any:
        try:
            return self.wave.probes(1)[0].ask(do, **arguments)
        except ProbeFailure as error:
            raise WorkError(f"target {self.ready.name!r} cannot describe itself: {error}") from None


@contextmanager
def open_target(
    resolved: Target, cache: Cache, timing: Timing, pinned: bool = True
) -> Iterator[OpenTarget]:
    """Install the target if need be. It is safe from eviction until the block ends."""
    with cache.ready(resolved) as ready, open_wave([ready], timing, pinned) as wave:
        yield OpenTarget(resolved, ready, wave)
