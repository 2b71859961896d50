"""Describes the files that differ between the two commits of a comparison."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from opbench_probe.base.protocol import SOURCE_FILES
from opbench_probe.importing.sources import is_named_for_benchmarks
from opbench_tasks.base.cases import Case
from opbench_tasks.targets.opening import OpenTarget
from opbench_tasks.targets.tree_build import commit_to_build, top_of
from opbench_tasks.targets.tree_files import TreeFiles, tree_files
from opbench_tasks.targets.trees import is_a_tree

_DOCS = re.compile(
    r"(docs?|\.github)/.*|\.[^/]*|mkdocs\.ya?ml|[A-Z_]+(\.txt)?|.*\.(md|rst|ipynb|png|jpg|svg|gif)"
)
_TESTS = re.compile(r"(.*/)?(tests?/.*|test_[^/]*\.py|conftest\.py)")


@dataclass(frozen=True)
class Tree:
    """One side of a comparison that was built from a commit or from the working tree."""

    opened: OpenTarget
    files: TreeFiles

    @property
    def environment(self) -> Path:
        return Path(self.opened.ready.python or "")

    @property
    def source(self) -> Path:
        return self.environment / SOURCE_FILES


@dataclass(frozen=True)
class Change:
    """The difference between the two sides of a comparison in one git repository.

    `baseline` or `candidate` is None if that side was not built from the repository. Such a
    candidate is assumed to run the working tree.
    """

    top: Path
    start: Path  # The folder in which opbench was run.
    baseline: Tree | None
    candidate: Tree | None
    working: TreeFiles
    case_files: Collection[Path]  # The files that declare the working tree's cases.

    @classmethod
    def between(
        cls, baseline: OpenTarget, candidate: OpenTarget, cases: Iterable[Case]
    ) -> "Change | None":
        """Describe the change, or return None if neither side is built from a git repository."""
        sides = [side for side in (baseline, candidate) if _is_built_from_a_tree(side)]
        if not sides:
            return None
        target, case_files = (
            sides[-1].resolved,
            {Path(f).resolve() for f in {c.file for c in cases}},
        )
        top = top_of(target)
        working = tree_files(target, top, None)

        def tree(side: OpenTarget) -> Tree | None:
            if not _is_built_from_a_tree(side) or top_of(side.resolved) != top:
                return None
            commit = commit_to_build(side.resolved)
            return Tree(side, tree_files(side.resolved, top, commit) if commit else working)

        start = Path(target.build_folder or top)
        return cls(top, start, tree(baseline), tree(candidate), working, case_files)

    @property
    def after(self) -> Path:
        return self.candidate.source if self.candidate else self.top

    @cached_property
    def files(self) -> set[PurePath]:
        """The paths that differ. If the baseline is not from the repository, that is every path."""
        old, new = (
            {*files.ids.items(), *files.empty_submodules.items()}
            for files in (
                self.baseline.files if self.baseline else TreeFiles({}, {}),
                self.candidate.files if self.candidate else self.working,
            )
        )
        return {PurePath(name) for name, _ in old ^ new}

    @cached_property
    def code_files(self) -> set[PurePath]:
        """The changed files that may affect the code under test.

        Only docs, tests and the benchmarks' Python files are left out.
        """
        others = {path for path in self._beyond_docs if not _TESTS.fullmatch(path.as_posix())}
        return {path for path in others if path.suffix != ".py" or not self._is_benchmarks(path)}

    @property
    def edits_the_library(self) -> bool:
        return not all(map(self._is_benchmarks, self.code_files))

    @cached_property
    def edits_what_benchmarks_read(self) -> bool:
        """Whether the change edits the benchmarks' data files or the tests' helper files.

        Each side reads its own commit's version of those files.
        """
        data = (path for path in self.code_files if self._is_benchmarks(path))
        tests = (path for path in self._beyond_docs if _TESTS.fullmatch(path.as_posix()))
        return bool(
            self.baseline and [*data, *(p for p in tests if not p.name.startswith("test_"))]
        )

    @property
    def _beyond_docs(self) -> list[PurePath]:
        return [path for path in self.files if not _DOCS.fullmatch(path.as_posix())]

    def _is_benchmarks(self, path: PurePath) -> bool:
        is_named = any(map(is_named_for_benchmarks, path.parent.parts))
        return is_named or self.top / path in self.case_files

    def within(self, file: str) -> PurePath | None:
        """Return the file's path relative to the repository's root, or None if it is outside."""
        path = Path(file).resolve()
        is_inside = Path(file).is_absolute() and path.is_relative_to(self.top)
        return path.relative_to(self.top) if is_inside else None


def _is_built_from_a_tree(side: OpenTarget) -> bool:
    """Return whether the side is built from the repository in its current state.

    A kept build from an earlier run is not, even if it came from the same repository.
    """
    return is_a_tree(side.resolved) and not side.resolved.expected
