"""The dependencies whose requirement a change moves. Both sides run the one version at hand."""

import importlib.metadata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement

from opbench_probe.declarations import source_of
from opbench_probe.surveying.distributions import canonical
from opbench_tasks.gate.change import Change, Tree

_ByName = Mapping[str, set[Requirement]]


class MovedRequirements:
    def __init__(self, change: Change) -> None:
        self._change = change

    def unmet(self, versions: Mapping[str, str], missed: Collection[str]) -> Iterator[str]:
        """Describe each that a side forbids in the version that has run, or lacks altogether."""
        for name, by_side in self._moved.items():
            if name not in versions and name not in missed:
                continue
            for side, wanted in by_side.items():
                for one in (one for one in wanted if not _allows(one, versions.get(name))):
                    ran = f"{name} {versions[name]}" if name in versions else f"without {name}"
                    yield f"the change moves {name}: the {side} requires {one}, and ran {ran}"

    @cached_property
    def _moved(self) -> dict[str, _ByName]:
        if not (self._change.baseline and self._change.candidate):
            return {}
        old, new = map(self._declared, (self._change.baseline, self._change.candidate))
        moved = (name for name in sorted({*old, *new}) if old[name] != new[name])
        return {name: {"baseline": old[name], "candidate": new[name]} for name in moved}

    def _declared(self, tree: Tree) -> _ByName:
        """Read them from what was built, since a setup.py may compute them; or else from a list."""
        sites = [*map(str, tree.environment.glob("lib/*/site-packages"))]
        installed = importlib.metadata.distributions(path=sites)
        built = [one for one in installed if one.read_text("direct_url.json")]
        lines = [line for one in built for line in one.requires or ()]
        if not built:
            start = self._change.start.relative_to(self._change.top)
            lists = (
                tree.source / folder / "requirements.txt" for folder in (start, *start.parents)
            )
            lines = [line.partition(" #")[0] for f in lists for line in source_of(f).splitlines()]
        found = defaultdict(set)
        for line in lines:
            with suppress(InvalidRequirement):  # It is a comment, or one of pip's options.
                marker = (one := Requirement(line)).marker
                if not marker or "extra" in str(marker) or marker.evaluate():
                    one.marker = None
                    found[canonical(one.name)].add(one)
        return found


def _allows(wanted: Requirement, version: str | None) -> bool:
    """No version tells which commit or file an address has given."""
    return bool(version and not wanted.url and wanted.specifier.contains(version, prereleases=True))
