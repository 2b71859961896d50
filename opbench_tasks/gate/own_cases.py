"""The cases as a commit's own benchmark files declare them."""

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
    failing: set[str] | None  # The configs whose `init` fails. None if the whole file does.


class OwnCases:
    """It lists a file only when it is asked about it."""

    def __init__(self, change: Change, tree: Tree, selection: Selection) -> None:
        self._change, self._tree, self._selection = change, tree, selection
        self._by_file: dict[Path, _Declared] = {}

    def version_of(self, case: Case) -> Case | None:
        """It may lie in another file, if the change has moved or renamed that."""
        declared = self._in_its_file(case)
        own = declared.cases.get(case.case_id) if declared else None
        return own or self._in_changed_files.get(_title_of(case))

    def never_had(self, case: Case) -> bool:
        """Say whether it surely lacks the case. A file that fails tells nothing."""
        declared = self._in_its_file(case)
        if not declared or declared.failing is None:
            return False
        return case.config_id not in declared.failing and not self.version_of(case)

    def beyond(self, cases: list[Case], broken_files: list[str]) -> list[Case]:
        """List its cases that are not among those, or in those files."""
        known = {own for case in cases for own in (case.case_id, _title_of(case))}
        broken = {self._tree.source / (self._change.within(file) or "") for file in broken_files}
        own = (case for case in self._in_changed_files.values() if Path(case.file) not in broken)
        return [case for case in own if known.isdisjoint([case.case_id, _title_of(case)])]

    @cached_property
    def _in_changed_files(self) -> dict[tuple[str, str, str], Case]:
        """An edit to a helper may take values from any file's axes, and so changes them all."""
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
