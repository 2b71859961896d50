"""Looks up what the last good build of each series took on its own night."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from opbench_tasks.base.errors import DamagedFile
from opbench_tasks.compare.displacement import StoredTimes
from opbench_tasks.store.store import Store
from opbench_tasks.track.pool_run import Result
from opbench_tasks.track.series import Series

_PLACE = ["case_id", "testbed", "threads"]
_TIMES = ["median_us", "launch_us", "control_us"]


class EarlierTimes:
    """It reads each earlier run once, when a series first asks for it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_run: dict[str, dict[tuple[Any, ...], dict[str, Any]]] = {}

    def read_ahead(self, every: Iterable[Series]) -> None:
        for run_id in {series.good_run for series in every} - {""}:
            self._rows_of(run_id)

    def of(self, series: Series | None, tonight: Result) -> StoredTimes | None:
        if not (series and series.good_run):
            return None
        row = self._rows_of(series.good_run).get(tonight.place)
        if not row:
            return None
        controls_us = tonight.control_us, row["control_us"]
        control_ratio = controls_us[0] / controls_us[1] if controls_us[0] and controls_us[1] else 1
        return StoredTimes(row["median_us"], row["launch_us"], control_ratio)

    def _rows_of(self, run_id: str) -> dict[tuple[Any, ...], dict[str, Any]]:
        if run_id not in self._by_run:
            rows = self._by_run[run_id] = {}
            with suppress(DamagedFile):  # The report names it.
                for row in self._store.read_results(run_id, _PLACE + _TIMES):
                    if row["median_us"]:
                        rows[tuple(row[name] for name in _PLACE)] = row
        return self._by_run[run_id]
