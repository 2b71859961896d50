"""Reads the columns that tell a kernel's time from its launch's. The index does not hold them."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from opbench_tasks.store.reader import ReadHint
from opbench_tasks.store.store import Store

LAUNCH_COLUMNS = ("timer", "launch_us", "limit_percent")
_COLUMNS = ["run_id", "pool", "case_id", "testbed", *LAUNCH_COLUMNS]


def read_launches(
    store: Store, run_ids: Collection[str], case_names: Collection[str] | None = None
) -> pa.Table:
    """Return a row for each case that those runs have timed on an accelerator."""
    condition = pc.field("run_id").isin(sorted(run_ids)) & pc.field("median_us").is_valid()
    condition &= pc.field("device") != "cpu"
    if case_names:
        condition &= pc.field("case_name").isin(sorted(case_names))
    hint = ReadHint(min(run_ids), f"{max(run_ids)}+", case_names=case_names)
    return store.read_tables(
        lambda reader: reader.dataset("results", hint).to_table(_COLUMNS, condition)
    )
