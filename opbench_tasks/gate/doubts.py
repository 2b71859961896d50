"""Checks, from the modules that a probe loaded, whether a side ran its own commit's code."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

from opbench_probe.base.declarations import source_of
from opbench_probe.importing.distributions import canonical, is_in_a_site
from opbench_probe.messages.inspecting import LoadedCode
from opbench_tasks.base.verdicts import Reason
from opbench_tasks.gate.change import Change, Tree
from opbench_tasks.gate.packages import Packages
from opbench_tasks.gate.requirements import MovedRequirements

_BUILD_SCRIPTS = ("setup.py", "CMakeLists.txt", "meson.build")


class Doubt(NamedTuple):
    code: Reason
    why: str


class Doubts:
    """Finds reasons to doubt that one side of a comparison ran its own commit's code.

    If the change touches only docs, tests and benchmarks, no doubt is reported.
    """

    def __init__(self, change: Change, tree: Tree) -> None:
        self._change, self._tree = change, tree
        self._requirements = MovedRequirements(change)
        self._packages = Packages(tree)
        self._known: dict[str, Doubt | None] = {}

    def about(self, loaded: LoadedCode) -> Doubt | None:
        if (key := repr((loaded.roots, loaded.missed, loaded.shared))) not in self._known:
            self._known[key] = next(self._every(loaded), None) if self._change.code_files else None
        return self._known[key]

    def _every(self, loaded: LoadedCode) -> Iterator[Doubt]:
        yield from self._installed_copies(loaded)
        for module, folders in loaded.missed.items():
            for folder in dict.fromkeys(own for f in folders for own in self._places_for(Path(f))):
                yield from self._lacking(module, folder / module.rpartition(".")[2])
        ignored = [file for file in loaded.shared if not self._change.working.has(PurePath(file))]
        # If git ignores every file, the suite is kept out of git on purpose.
        if 0 < len(ignored) < len(loaded.shared):
            why = f"both sides ran the working tree's {ignored[0]}, which git ignores"
            yield Doubt(Reason.IGNORED_FILE, why)
        yield from self._ignored_libraries(loaded)
        yield from self._submodules_of_the_build
        for why in self._requirements.unmet(loaded.versions, [*map(canonical, loaded.missed)]):
            yield Doubt(Reason.MOVED_REQUIREMENT, why)

    def _installed_copies(self, loaded: LoadedCode) -> Iterator[Doubt]:
        """Yield a doubt for each package of the repository that was loaded from an installed copy.

        Such a copy is accepted as an ordinary dependency if the change does not touch that package,
        and other code of this commit did run.
        """
        ran_its_own = any(map(self._is_its_own, loaded.roots))
        for copy, place in self._copied_places(loaded):
            if not ran_its_own or any(p.is_relative_to(place) for p in self._change.code_files):
                why = f"the case ran the installed {copy}, and not the repository's own in {place}/"
                yield Doubt(Reason.INSTALLED_COPY, why)

    def _copied_places(self, loaded: LoadedCode) -> Iterator[tuple[str, PurePath]]:
        """Yield each package that was loaded from outside this side's environment although the
        repository contains its source, together with the folder of that source.
        """
        change, projects = self._change, self._packages.projects
        for name, (record, origin) in loaded.installs.items():
            made_from = change.within(origin) if origin else None
            if self._is_its_own(record):
                continue
            for project in projects:
                if project == made_from or projects[project] == name:
                    yield name, project
        for root in (Path(root) for root in loaded.roots if not self._is_its_own(root)):
            if not is_in_a_site(root) and change.within(str(root)):
                continue  # Both sides share this part of the working tree.
            for package in self._packages.originals_of(root):
                project = next(
                    (folder for folder in package.parents if folder in projects), package
                )
                is_built = change.start.is_relative_to(change.top / project)
                yield str(root), package if is_built else project

    def _is_its_own(self, path: str) -> bool:
        return Path(path).is_relative_to(self._tree.environment)

    def _ignored_libraries(self, loaded: LoadedCode) -> Iterator[Doubt]:
        """Yield a doubt for each git-ignored `.so` file in the checkout that the build lacks.

        A package may load such a library by its path, and silently fall back if the file is absent.
        """
        change = self._change
        for root in map(Path, filter(self._is_its_own, loaded.roots)):
            pattern = "**/*.so" if root.is_dir() else "*.so"
            folder = root if root.is_dir() else root.parent
            built = {file.name.partition(".")[0] for file in folder.glob(pattern)}
            for place in (change.top / package for package in self._packages.named(root.name)):
                for file in (place if root.is_dir() else place.parent).glob(pattern):
                    name = file.relative_to(change.top)
                    if not (file.name.partition(".")[0] in built or change.working.has(name)):
                        why = (
                            f"your checkout has {name}, which git ignores, so neither build "
                            "contains it"
                        )
                        yield Doubt(Reason.IGNORED_FILE, why)

    def _places_for(self, searched: Path) -> Iterator[PurePath]:
        """Map a folder on the probe's import path to the matching repository folders."""
        tree, change = self._tree, self._change
        if searched.is_relative_to(tree.source):
            yield searched.relative_to(tree.source)
        elif searched.is_relative_to(tree.environment) and "site-packages" in searched.parts:
            parts = searched.relative_to(tree.environment).parts
            inner = parts[parts.index("site-packages") + 1 :]
            packages = self._packages.named(inner[0]) if inner else ()
            yield from (package.joinpath(*inner[1:]) for package in packages)
            start = change.start.relative_to(change.top)
            yield from (folder.joinpath(*inner) for folder in (start, start / "src"))
        elif not is_in_a_site(searched) and (place := change.within(str(searched))):
            yield place

    def _lacking(self, module: str, place: PurePath) -> Iterator[Doubt]:
        """Yield doubts about a module that the probe tried and failed to import.

        `place` is the module's expected path in the repository, without a file extension. It is a
        doubt if that path is in an empty submodule, or is a file that git ignores.
        """
        for submodule in filter(place.is_relative_to, self._tree.files.empty_submodules):
            why = (
                f"the case tried to import {module} from the submodule {submodule}, which is not "
                "checked out"
            )
            yield Doubt(Reason.EMPTY_SUBMODULE, why)
        top = self._change.top
        for pattern in ".py", ".so", ".*.so", "/__init__.py":
            for file in (top / place).parent.glob(place.name + pattern):
                if not self._change.working.has(name := file.relative_to(top)):
                    why = (
                        f"the case tried to import {name}, which git ignores, so neither build "
                        "contains it"
                    )
                    yield Doubt(Reason.IGNORED_FILE, why)

    @cached_property
    def _submodules_of_the_build(self) -> list[Doubt]:
        """Doubts about submodules that are not checked out, but that the change moves or that a
        build script names.

        A probe cannot detect these, since it sees only Python imports.
        """
        change, source, doubts = self._change, self._tree.source, []
        start = change.start.relative_to(change.top)
        scripts = [source / f / name for f in (start, *start.parents) for name in _BUILD_SCRIPTS]
        text, sides = "".join(map(source_of, scripts)), (change.baseline, change.candidate)
        for name in self._tree.files.empty_submodules:
            is_in_both = all(side and name in side.files.empty_submodules for side in sides)
            if is_in_both and PurePath(name) in change.code_files:
                doubts.append(f"the change updates the submodule {name}, which is not checked out")
            elif _is_named_in(text, PurePath(name)):
                doubts.append(f"the build names the submodule {name}, which is not checked out")
        return [Doubt(Reason.EMPTY_SUBMODULE, why) for why in doubts]


def _is_named_in(text: str, path: PurePath) -> bool:
    """Return whether `text` contains the parts of `path` in order, joined by any punctuation."""
    joined = r"\W{1,8}".join(map(re.escape, path.parts))
    return bool(re.search(rf"\b{joined}\b", text))
