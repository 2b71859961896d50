"""Makes the table `levels`. The manual's reference describes its columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opbench_tasks.store.schema import PAIRS
from opbench_tasks.store.store import Store
from opbench_tasks.trends.lines import FOR_LEVELS, SEAMS
from opbench_tasks.trends.pairs import Filters, read_lines

_MOMENT = "%Y%m%d-%H%M%S"  # A run's id starts with its time in this format.
_LABELS = (
    *("track", "pool", "testbed", "threads", "case_id", "case_name", "op", "device"),
    *("direction", "mode", "line", "build_id", "build"),
)
LEVELS = pa.schema(
    [
        *map(PAIRS.field, ["run_id", *_LABELS]),
        pa.field("started_at", pa.timestamp("us", "UTC")),
        *(pa.field(name, pa.float64()) for name in ("level", "level_low", "level_high")),
        pa.field("seam", pa.string()),
    ]
)


def read_levels(
    store: Store, wanted: Filters, runs: Sequence[str], labels: Sequence[str] = _LABELS
) -> Iterator[pa.Table]:
    """Yield the table in parts, each sorted by line and run. `runs` are all non-void runs."""
    for lines in read_lines(store, runs, list(dict.fromkeys([*labels, *FOR_LEVELS])), wanted):
        moments = pc.strptime(pc.utf8_slice_codeunits(lines.rows["run_id"], 0, 15), _MOMENT, "us")
        columns: Any = [
            *lines.rows.select(["run_id", *labels]).columns,
            moments.cast(LEVELS.field("started_at").type),
            *(pa.array(own, mask=np.isnan(own)) for own in lines.levels.interval()),
            pa.array(SEAMS, pa.string()).take(lines.seams),
        ]
        yield pa.table(columns, ["run_id", *labels, *LEVELS.names[1 + len(_LABELS) :]])
