"""Finds the dependencies whose version requirement a change edits.

Both sides run the one installed version, so the effect of such an edit may go untested.
"""

import importlib.metadata
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from opbench_probe.base.declarations import source_of
from opbench_probe.importing.distributions import canonical
from opbench_tasks.gate.change import Change, Tree

_ByName = Mapping[str, set[Requirement]]


class MovedRequirements:
    def __init__(self, change: Change) -> None:
        self._change = change

    def unmet(self, versions: Mapping[str, str], missed: Collection[str]) -> Iterator[str]:
        """Yield a message for each edited requirement that the installed packages do not satisfy.

        `versions` are those of the packages that the case loaded, and `missed` are the packages
        that it failed to import. Other requirements are ignored.
        """
        for name, by_side in self._moved.items():
            if name not in versions and name not in missed:
                continue
            every = [one for wanted in by_side.values() for one in wanted]
            is_optional = all("extra" in str(one.marker) for one in every)
            if is_optional and not any(_allows(one, versions.get(name)) for one in every):
                continue  # The requirement belongs to an extra that is not installed.
            for side, wanted in by_side.items():
                for one in (one for one in wanted if not _allows(one, versions.get(name))):
                    ran = f"{name} {versions[name]}" if name in versions else f"without {name}"
                    yield (
                        f"the change edits the requirement on {name}: the {side} requires {one}, "
                        f"but ran {ran}"
                    )

    @cached_property
    def _moved(self) -> dict[str, _ByName]:
        if not (self._change.baseline and self._change.candidate):
            return {}
        old, new = map(self._declared, (self._change.baseline, self._change.candidate))
        moved = (name for name in sorted({*old, *new}) if old[name] != new[name])
        return {name: {"baseline": old[name], "candidate": new[name]} for name in moved}

    def _declared(self, tree: Tree) -> _ByName:
        """Return the tree's requirements by package name.

        They are read from the built packages' metadata, since a setup.py may compute them. If
        nothing was built, they are read from requirements.txt.
        """
        sites = [*map(str, tree.environment.glob("lib/*/site-packages"))]
        installed = importlib.metadata.distributions(path=sites)
        built = [one for one in installed if one.read_text("direct_url.json")]
        lines = [line for one in built for line in one.requires or ()]
        if not built:
            start = tree.source / self._change.start.relative_to(self._change.top)
            folders = (f for f in (start, *start.parents) if f.is_relative_to(tree.source))
            lines = [line for f in folders for line in _lines_of(f / "requirements.txt", set())]
        found = defaultdict(set)
        for line in lines:
            with suppress(InvalidRequirement):  # The line is a comment, or one of pip's options.
                marker = (one := Requirement(line)).marker
                if not marker or "extra" in str(marker) or marker.evaluate():
                    found[canonical(one.name)].add(one)
        return found


def _lines_of(file: Path, seen: set[Path]) -> Iterator[str]:
    """Yield the lines of a requirements file, and of the files that it includes.

    Trailing comments and options are removed.
    """
    if file.resolve() not in seen:
        seen.add(file.resolve())
        for line in source_of(file).replace("\\\n", " ").splitlines():
            if named := re.match(r"\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", line):
                yield from _lines_of(file.parent / named[1], seen)
            else:
                yield re.split(r"\s(?:#|--)", line)[0].strip()


def _allows(wanted: Requirement, version: str | None) -> bool:
    """Return whether the installed `version` satisfies the requirement.

    A URL requirement is never satisfied, since a version does not show which commit or file was
    installed.
    """
    return bool(version and not wanted.url and wanted.specifier.contains(version, prereleases=True))
