"""The tables `runs` and `alerts`. The manual's reference says what each column means."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from opbench_tasks.base.errors import OpbenchError, StoreDown
from opbench_tasks.base.verdicts import Status
from opbench_tasks.store.store import Store
from opbench_tasks.track.decisions import Decisions

_TEXT, _TIME = pa.string(), pa.timestamp("us", "UTC")


def _columns(type: pa.DataType, names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, type) for name in names.split()]


RUNS = pa.schema(
    [
        *_columns(_TEXT, "run_id track tag"),
        *_columns(_TIME, "started_at finished_at"),
        *_columns(_TEXT, "headline failure"),
        *_columns(pa.bool_(), "action_needed void"),
        *_columns(pa.int64(), "planned ok failed skipped lost"),
        ("torch_versions", pa.list_(_TEXT)),
    ]
)
_CASE = [
    *_columns(_TEXT, "case_id case_name op device direction mode testbed"),
    ("threads", pa.int32()),
    *_columns(pa.float64(), "ratio ratio_low ratio_high baseline_us candidate_us"),
    *_columns(_TEXT, "reason joined_run fixed_run kind"),
]
_ANSWER = [
    *_columns(_TEXT, "verdict first_bad last_good start end case_id change link"),
    *_columns(pa.float64(), "ratio ratio_low ratio_high"),
]
ALERTS = pa.schema(
    [
        *_columns(_TEXT, "alert_id track state kind title note opened_run closed_run"),
        *_columns(_TIME, "opened_at closed_at"),
        *_columns(_TEXT, "last_good first_bad last_good_build_id first_bad_build_id"),
        ("commit_ranges", pa.map_(_TEXT, _TEXT)),
        ("explanation", pa.list_(_TEXT)),
        ("bisection", pa.list_(pa.struct(_ANSWER))),
        ("testbeds", pa.list_(_TEXT)),
        ("cases", pa.list_(pa.struct(_CASE))),
        ("changed", pa.list_(_TEXT)),
    ]
)


def read_runs(store: Store, between: tuple[str, str] = ("", "~")) -> pa.Table:
    void = Decisions(*store.read_decisions()).void
    run_ids = [run_id for run_id in store.run_ids() if between[0] <= run_id < between[1]]
    with ThreadPoolExecutor(8) as threads:
        rows = filter(None, threads.map(lambda run_id: _run_row(store, run_id), run_ids))
        return pa.Table.from_pylist([row | {"void": row["run_id"] in void} for row in rows], RUNS)


def read_alerts(
    store: Store, track: str | None = None, between: tuple[str, str] = ("", "~")
) -> pa.Table:
    # Imported late, since it loads modules that no other query needs.
    from opbench_tasks.track.listing import list_alerts

    rows = list_alerts(store, track, between) if store.tracks() else []
    return pa.Table.from_pylist([row.as_dict() for row in rows], ALERTS)


def _run_row(store: Store, run_id: str) -> dict[str, Any] | None:
    try:
        if outcome := store.read_outcome(run_id):
            ok, skipped = (
                outcome.statuses.get(status, 0) for status in (Status.OK, Status.SKIPPED)
            )
            stored = sum(outcome.statuses.values())
            counts = {"ok": ok, "skipped": skipped, "failed": stored - ok - skipped}
            return dict(outcome) | counts | {"lost": outcome.planned - stored}
        plan = store.read_plan(run_id)
        return dict(plan) | {"tag": plan.selection.tag, "planned": plan.size}
    except StoreDown:
        raise
    except OpbenchError as error:
        logging.getLogger("opbench").warning("Skipped run %s: %s", run_id, error)
        return None
