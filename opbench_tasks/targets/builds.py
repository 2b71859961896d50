"""What a target turned out to hold, and how to come by it again."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from opbench_probe.base.protocol import digest
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.wording import build_title
from opbench_tasks.measure.target import ExpectedBuild, Target


class BuildReplaced(WorkError):
    """Other code lies where an earlier build was, and no copy here can stand in for it."""


@dataclass(frozen=True)
class Build:
    target: Target  # Resolved, and not yet installed.
    build_id: str
    torch_version: str
    torch_commit: str | None
    versions: dict[str, str]  # Of the packages and checkouts that the target names.
    # As in `Code.parts`. A store of format 1 may have builds without, known by their torch alone.
    parts: dict[str, str] = field(default_factory=dict)
    copy: str | None = None  # The key of its kept copy.
    copied_to: str | None = None  # The name of the cache that took it.
    main_commit: str | None = None  # Of a nightly wheel, whose own commit is not on torch's main.

    @classmethod
    def of(cls, target: Target, columns: Mapping[str, Any]) -> "Build":
        torch = columns["build_id"], columns["torch_version"], columns["torch_commit"]
        return cls(target, *torch, dict(columns["versions"]))

    @cached_property
    def key(self) -> str:
        """Two targets may hold one torch, and differ in what no column shows.

        Keys are stored, so fields that are not set count for nothing: a new one changes no key.
        """
        fields = asdict(replace(self.target, name="", sources="", wheels={}))
        return digest(self.build_id, sorted(pair for pair in fields.items() if pair[1]))

    def runs_beside(self, target: Target) -> bool:
        """Say whether it is worth looking for. With no parts, nothing tells it from the target."""
        return bool(self.parts) or self.target != target

    def is_known_to_be(self, key: str) -> bool:
        """Say whether it surely is the build with that key. One with no parts may not be."""
        return bool(self.parts) and self.key == key

    def runs_as(self, other: "Build") -> bool:
        """Say whether both run the same code in the same way, wherever that code lies."""

        def way(build: Build) -> object:
            target = build.target
            return build.build_id, target.threads, target.imports, target.env | {"PYTHONPATH": ""}

        return bool(self.parts) and way(self) == way(other)

    def as_target(self) -> Target:
        """Return a target that runs this very build, or fails to open."""
        return replace(self.target, expected=ExpectedBuild(self.build_id, self.parts, self.copy))

    def commits_since(self, earlier: "Build") -> dict[str, str]:
        """A range, as git writes one, for torch and each checkout that has moved."""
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
