"""The cases as a commit's own benchmark files declare them."""

from dataclasses import dataclass, replace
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
        declared = self._in_its_file(case)
        return declared.cases.get(case.case_id) if declared else None

    def never_had(self, case: Case) -> bool:
        """Say whether it surely lacks the case. A file that fails tells nothing."""
        declared = self._in_its_file(case)
        if not declared or declared.failing is None:
            return False
        return case.case_id not in declared.cases and case.config_id not in declared.failing

    def beyond(self, cases: list[Case], broken_files: list[str]) -> list[Case]:
        """List its cases that are not among those. Only a file that the change reaches has any."""
        change, source = self._change, self._tree.source
        files = files_in_a_copy(self._selection, change.top, source)
        suite = {file.relative_to(source) for file in files}
        folders, declaring = {file.parent for file in suite}, {change.within(c.file) for c in cases}
        near = (path for path in change.files - declaring if not folders.isdisjoint(path.parents))
        # An edit to a helper may take values from the axes of any file.
        is_wide = any((source / path).exists() and (change.top / path).exists() for path in near)
        due = (suite if is_wide else suite & change.files) - {*map(change.within, broken_files)}
        known = {own for c in cases for own in (c.case_id, (c.case_name, c.direction, c.mode))}
        own = {c.case_id: c for f in sorted(due) for c in self._declared(source / f).cases.values()}
        return [
            case
            for case in own.values()
            if known.isdisjoint([case.case_id, (case.case_name, case.direction, case.mode)])
        ]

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
