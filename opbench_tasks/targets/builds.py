"""A build: the exact code found in a target, with what is needed to run that code again."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from opbench_probe.base.protocol import digest
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.wording import build_title
from opbench_tasks.measure.target import ExpectedBuild, Target


class BuildReplaced(WorkError):
    """An earlier build's environment now holds different code, and no usable copy of it is here."""


@dataclass(frozen=True)
class Build:
    """The exact code that was found in a target, identified by its content."""

    target: Target  # Resolved, and not yet installed.
    build_id: str
    torch_version: str
    torch_commit: str | None
    versions: dict[str, str]  # The versions of the packages and checkouts that the target names.
    # As in `Code.parts`. This may be empty for a build from a store of format 1, which is
    # identified by its torch alone.
    parts: dict[str, str] = field(default_factory=dict)
    copy: str | None = None  # The cache key of the build's kept copy.
    copied_to: str | None = None  # The name of the cache that holds the copy.
    # For a nightly wheel: the commit of torch's main branch that it was made from.
    main_commit: str | None = None

    @classmethod
    def of(cls, target: Target, columns: Mapping[str, Any]) -> "Build":
        torch = columns["build_id"], columns["torch_version"], columns["torch_commit"]
        return cls(target, *torch, dict(columns["versions"]))

    @cached_property
    def key(self) -> str:
        """A digest of the build's id and its target's settings.

        The settings count because two targets may hold the same code but run it differently. Keys
        are stored, so unset fields are left out: adding a field to Target then changes no existing
        key.
        """
        fields = asdict(replace(self.target, name="", sources="", wheels={}))
        return digest(self.build_id, sorted(pair for pair in fields.items() if pair[1]))

    def runs_beside(self, target: Target) -> bool:
        """Return whether this earlier build can be timed as a baseline for `target`.

        It cannot if it has no recorded `parts` and came from that same target, since nothing then
        distinguishes the two.
        """
        return bool(self.parts) or self.target != target

    def is_known_to_be(self, key: str) -> bool:
        """Return whether this is certainly the build with that `key`.

        A build with no recorded `parts` is never certain, since its key covers only part of its
        code.
        """
        return bool(self.parts) and self.key == key

    def runs_as(self, other: "Build") -> bool:
        """Return whether both builds run the same code and settings, wherever it is installed."""

        def way(build: Build) -> object:
            target = build.target
            return build.build_id, target.threads, target.imports, target.env | {"PYTHONPATH": ""}

        return bool(self.parts) and way(self) == way(other)

    def as_target(self) -> Target:
        """Return a target that runs exactly this build. Opening it fails if the build is gone."""
        return replace(self.target, expected=ExpectedBuild(self.build_id, self.parts, self.copy))

    def commits_since(self, earlier: "Build") -> dict[str, str]:
        """Return a git range, `old...new`, for torch and each checkout whose commit has changed."""
        old, new = ({"torch": b.torch_commit, **b.target.commits} for b in (earlier, self))
        if earlier.main_commit and self.main_commit:
            old["torch"], new["torch"] = earlier.main_commit, self.main_commit
        ends = {name: (old.get(name), commit) for name, commit in new.items()}
        return {
            name: f"{start[:12]}...{end[:12]}"
            for name, (start, end) in ends.items()
            if start and end and start != end
        }

    def __str__(self) -> str:
        return build_title(self.target.name, self.torch_version, self.torch_commit, self.versions)
