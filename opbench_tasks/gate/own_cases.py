"""Lists the cases that a commit's own versions of the benchmark files declare."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.base.errors import UsageError
from opbench_tasks.discovery.discover import discover
from opbench_tasks.discovery.suite import files_in_a_copy
from opbench_tasks.gate.change import Change, Tree


@dataclass(frozen=True)
class _Declared:
    cases: dict[str, Case]  # By id.
    # The ids of the configs whose `init` fails; None if the file fails to load.
    failing: set[str] | None


class OwnCases:
    """The cases that one commit's own benchmark files declare. Files are loaded on demand."""

    def __init__(self, change: Change, tree: Tree, selection: Selection) -> None:
        self._change, self._tree, self._selection = change, tree, selection
        self._by_file: dict[Path, _Declared] = {}

    def version_of(self, case: Case) -> Case | None:
        """Return this commit's version of `case`, or None if it has none.

        That version may be in another file, if the change moved or renamed the file.
        """
        declared = self._in_its_file(case)
        own = declared.cases.get(case.case_id) if declared else None
        return own or self._in_changed_files.get(_title_of(case))

    def never_had(self, case: Case) -> bool:
        """Return whether this commit certainly does not declare the case.

        If the commit's file or the case's `init` fails, that is unknown, and the result is False.
        """
        declared = self._in_its_file(case)
        if not declared or declared.failing is None:
            return False
        return case.config_id not in declared.failing and not self.version_of(case)

    def beyond(self, cases: list[Case], broken_files: list[str]) -> list[Case]:
        """List this commit's cases in changed files that are missing from `cases`.

        Cases in `broken_files` are left out, since they may be missing only because the file fails
        to import.
        """
        known = {own for case in cases for own in (case.case_id, _title_of(case))}
        broken = {self._tree.source / (self._change.within(file) or "") for file in broken_files}
        own = (case for case in self._in_changed_files.values() if Path(case.file) not in broken)
        return [case for case in own if known.isdisjoint([case.case_id, _title_of(case)])]

    @cached_property
    def _in_changed_files(self) -> dict[tuple[str, str, str], Case]:
        """This commit's cases in the changed benchmark files, by name, direction and mode.

        If a helper file was edited, all the suite's files count as changed, since any may take its
        axes from the helper.
        """
        change, source = self._change, self._tree.source
        files = files_in_a_copy(self._selection, change.top, source)
        suite = {file.relative_to(source) for file in files}
        folders = {file.parent for file in suite}
        near = (path for path in change.files if not folders.isdisjoint(path.parents))
        helpers = (p for p in near if p.suffix == ".py" and change.top / p not in change.case_files)
        is_wide = any((source / p).exists() and (change.top / p).exists() for p in helpers)
        due = sorted(suite if is_wide else suite & change.files)
        return {_title_of(c): c for f in due for c in self._declared(source / f).cases.values()}

    def _in_its_file(self, case: Case) -> _Declared | None:
        path = self._change.within(case.file)
        return self._declared(self._tree.source / path) if path else None

    def _declared(self, file: Path) -> _Declared:
        if file not in self._by_file:
            self._by_file[file] = self._list(file) if file.exists() else _Declared({}, set())
        return self._by_file[file]

    def _list(self, file: Path) -> _Declared:
        wave, selection = self._tree.opened.wave, replace(self._selection, suite=())
        try:
            found = discover(wave, selection, partly=True, files=[str(file)])
        except UsageError:
            return _Declared({}, None)
        made = {case.case_id: case for case in found.cases if case.config_id in found.named}
        return _Declared(made, {case.config_id for case in found.cases} - found.named)


def _title_of(case: Case) -> tuple[str, str, str]:
    return case.case_name, case.direction, case.mode
