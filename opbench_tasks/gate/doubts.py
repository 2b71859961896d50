"""Finds out, from what a side's probe has loaded, whether the code that ran was its commit's."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

from opbench_probe.declarations import source_of
from opbench_probe.surveying.distributions import canonical, is_in_a_site
from opbench_tasks.base.verdicts import Reason
from opbench_tasks.gate.change import Change, Tree
from opbench_tasks.gate.requirements import MovedRequirements
from opbench_tasks.measure.measurement import LoadedCode
from opbench_tasks.targets.tree_build import is_a_project

_BUILD_SCRIPTS = ("setup.py", "CMakeLists.txt", "meson.build")
_EMPTY_FILE = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"  # Git's id of it.


class Doubt(NamedTuple):
    code: Reason
    why: str


class Doubts:
    """Those about one side. A change to docs and benchmarks alone leaves the code as it was."""

    def __init__(self, change: Change, tree: Tree) -> None:
        self._change, self._tree = change, tree
        self._requirements = MovedRequirements(change)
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
        if 0 < len(ignored) < len(loaded.shared):  # A whole suite may be kept out of git.
            why = f"both sides ran the working tree's {ignored[0]}, which git ignores"
            yield Doubt(Reason.IGNORED_FILE, why)
        yield from self._submodules_of_the_build
        for why in self._requirements.unmet(loaded.versions, [*map(canonical, loaded.missed)]):
            yield Doubt(Reason.MOVED_REQUIREMENT, why)

    def _installed_copies(self, loaded: LoadedCode) -> Iterator[Doubt]:
        """A copy is a dependency like any other, if the change is to other code that did run."""
        roots, change = [*map(Path, loaded.roots)], self._change
        own = [root for root in roots if root.is_relative_to(self._tree.environment)]
        foreign = (root for root in roots if is_in_a_site(root) or not change.within(str(root)))
        for root in (root for root in foreign if root not in own):
            for package in self._originals_of(root):
                projects = (f for f in package.parents if is_a_project(self._tree.source / f))
                project = next(projects, package)
                place = package if change.start.is_relative_to(change.top / project) else project
                if not own or any(path.is_relative_to(place) for path in change.code_files):
                    why = f"it ran the installed {root}, and not the repository's {package}"
                    yield Doubt(Reason.INSTALLED_COPY, why)

    def _originals_of(self, root: Path) -> Iterator[PurePath]:
        """Yield the repository's packages of that name, of whose files it has the greater part."""
        for package, files in self._packages.get(root.name, {}).items():
            shared = [file for file in files if (root / file.relative_to(package)).exists()]
            if 2 * len(shared) > len(files):
                yield package

    @cached_property
    def _packages(self) -> dict[str, dict[PurePath, list[PurePath]]]:
        """By name and then by place: the top-level packages and modules, with their source."""
        ids = self._tree.files.ids
        found: dict[str, dict[PurePath, list[PurePath]]] = defaultdict(lambda: defaultdict(list))
        for name in (name for name in ids if name.endswith(".py") and ids[name] != _EMPTY_FILE):
            file = root = PurePath(name)
            while root.parent.name and f"{root.parent}/__init__.py" in ids:
                root = root.parent
            found[root.name][root].append(file)
        return found

    def _places_for(self, searched: Path) -> Iterator[PurePath]:
        """Yield the folders of the repository that a folder on the probe's path stands for."""
        tree, change = self._tree, self._change
        if searched.is_relative_to(tree.source):
            yield searched.relative_to(tree.source)
        elif searched.is_relative_to(tree.environment) and "site-packages" in searched.parts:
            parts = searched.relative_to(tree.environment).parts
            inner = parts[parts.index("site-packages") + 1 :]
            packages = self._packages.get(inner[0], ()) if inner else ()
            yield from (package.joinpath(*inner[1:]) for package in packages)
            start = change.start.relative_to(change.top)
            yield from (folder.joinpath(*inner) for folder in (start, start / "src"))
        elif not is_in_a_site(searched) and (place := change.within(str(searched))):
            yield place

    def _lacking(self, module: str, place: PurePath) -> Iterator[Doubt]:
        """`place` is where the module would lie, less the ending of its file."""
        for submodule in filter(place.is_relative_to, self._tree.files.empty_submodules):
            why = f"it looked for {module} in the submodule {submodule}, which is not checked out"
            yield Doubt(Reason.EMPTY_SUBMODULE, why)
        top = self._change.top
        for pattern in ".py", ".so", ".*.so", "/__init__.py":
            for file in (top / place).parent.glob(place.name + pattern):
                if not self._change.working.has(name := file.relative_to(top)):
                    why = f"it looked for {name}, which git ignores, so that no side has it"
                    yield Doubt(Reason.IGNORED_FILE, why)

    @cached_property
    def _submodules_of_the_build(self) -> list[Doubt]:
        """No probe sees what a compiler lacked, nor what a submodule would have held."""
        change, source, doubts = self._change, self._tree.source, []
        start = change.start.relative_to(change.top)
        scripts = [source / f / name for f in (start, *start.parents) for name in _BUILD_SCRIPTS]
        text, sides = "".join(map(source_of, scripts)), (change.baseline, change.candidate)
        for name in self._tree.files.empty_submodules:
            is_in_both = all(side and name in side.files.empty_submodules for side in sides)
            if is_in_both and PurePath(name) in change.code_files:
                doubts.append(f"the change moves the submodule {name}, which is not checked out")
            elif PurePath(name).name in text:
                doubts.append(f"the build names the submodule {name}, which is not checked out")
        return [Doubt(Reason.EMPTY_SUBMODULE, why) for why in doubts]
