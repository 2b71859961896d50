"""What a target turned out to hold, and how to come by it again."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

from opbench_probe.protocol import digest
from opbench_tasks.errors import WorkError
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.target import Target
from opbench_tasks.wording import build_title


@dataclass(frozen=True)
class Build:
    target: Target  # Resolved, and not yet installed.
    build_id: str
    torch_version: str
    torch_commit: str | None
    versions: dict[str, str]  # Of the packages and checkouts that the target names.

    @classmethod
    def of(cls, target: Target, columns: Mapping[str, Any]) -> "Build":
        torch = (columns[name] for name in ("build_id", "torch_version", "torch_commit"))
        build_id, version, commit = torch
        return cls(target, build_id, version, commit, dict(columns["versions"]))

    @cached_property
    def key(self) -> str:
        """Two targets may hold one torch, and differ in what no column shows.

        Keys are stored, so fields that are not set count for nothing: a new one changes no key.
        """
        fields = asdict(replace(self.target, name=""))
        return digest(self.build_id, sorted(pair for pair in fields.items() if pair[1]))

    def runs_beside(self, target: Target) -> bool:
        """Not if the target has taken its place: it is then this very build, or its successor."""
        return self.target != target

    def commits_since(self, earlier: "Build") -> dict[str, str]:
        """A range, as git writes one, for torch and each checkout that has moved."""
        old, new = ({"torch": b.torch_commit, **b.target.commits} for b in (earlier, self))
        ends = {name: (old.get(name), commit) for name, commit in new.items()}
        return {
            name: f"{start[:12]}...{end[:12]}"
            for name, (start, end) in ends.items()
            if start and end and start != end
        }

    def __str__(self) -> str:
        return build_title(self.target.name, self.torch_version, self.torch_commit, self.versions)


def describe(probe: Probe, ready: Target) -> dict[str, Any]:
    """The columns of the results that tell of the build."""
    columns: dict[str, Any] = _ask(probe, ready, "describe_build", packages=ready.packages)
    columns["versions"] |= ready.commits
    columns["torch_date"] = date.fromisoformat(columns["torch_date"])
    if columns["versions"]:
        columns["build_id"] = digest(columns["build_id"], sorted(columns["versions"].items()))
    return columns


def device_models(probe: Probe, ready: Target, devices: set[str]) -> dict[str, str]:
    """Those of the devices that the target can use. The model of a CPU is ""."""
    models = {device: _ask(probe, ready, "device_model", device=device) for device in devices}
    return {device: model for device, model in models.items() if model is not None}


def _ask(probe: Probe, target: Target, do: str, **arguments: object) -> Any:
    try:
        return probe.ask(do, **arguments)
    except ProbeFailure as failure:
        raise WorkError(f"target {target.name!r} cannot describe itself: {failure}") from None
