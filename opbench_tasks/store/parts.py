"""The files of the results and the comparisons: parts that shards write, and merged files.

A merged file names the parts that it holds, and never changes. A file is live unless those that
outrank it hold all its parts, and only a file that is not live is ever deleted. So the best
holder of a part always stays, however compactions are killed or overlap.
"""

import json
import re
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from opbench_probe.protocol import digest
from opbench_tasks.store.records import RUN_ID_PATTERN

Part = tuple[str, int]  # A run, and a batch of its results or a shard of its comparisons.
Parts = frozenset[Part]
MERGED = "merged-"
_HELD = "opbench.parts"
_FOLDER = r"\w+/month=\d{4}-\d\d"
_IDENTITY = ("run_id", "pool", "case_id", "role", "baseline_build")


def partition(table: str, run_id: str) -> str:
    return f"{table}/month={run_id[:4]}-{run_id[4:6]}"


def part_key(table: str, part: Part) -> str:
    return f"{partition(table, part[0])}/{part[0]}-{part[1]:05}.parquet"


def merged_key(table: str, parts: Parts) -> str:
    first, last = min(parts)[0], max(parts)[0]
    return f"{partition(table, first)}/{MERGED}{first}-{last}-{digest(sorted(parts))}.parquet"


def part_of(key: str) -> Part | None:
    match = re.fullmatch(rf"{_FOLDER}/({RUN_ID_PATTERN})-(\d+)\.parquet", key)
    return (match[1], int(match[2])) if match else None


def span_of(key: str) -> tuple[str, str] | None:
    """The first and the last run of a merged file."""
    runs = f"({RUN_ID_PATTERN})-({RUN_ID_PATTERN})"
    match = re.fullmatch(rf"{_FOLDER}/{MERGED}{runs}-[0-9a-f]+\.parquet", key)
    return (match[1], match[2]) if match else None


def runs_in(key: str) -> tuple[str, str] | None:
    """Return the first and the last run of any file whose name opbench has given it."""
    return (part[0], part[0]) if (part := part_of(key)) else span_of(key)


def parts_note(parts: Parts) -> dict[str, str]:
    """Return the entry of a merged file's footer that names its parts."""
    by_run: dict[str, list[int]] = {}
    for run_id, number in sorted(parts):
        by_run.setdefault(run_id, []).append(number)
    return {_HELD: json.dumps(by_run, separators=(",", ":"))}


def parts_in(key: str, footer: pq.FileMetaData) -> Parts:
    if part := part_of(key):
        return frozenset([part])
    by_run = json.loads((footer.metadata or {}).get(_HELD.encode(), b"{}"))
    if not by_run:
        raise ValueError("it does not say which parts it holds")
    return frozenset((run_id, number) for run_id, own in by_run.items() for number in own)


def overlap(files: Collection[Parts]) -> bool:
    """Say whether files share some of their parts, as two compactions at once may leave them."""
    return sum(map(len, files)) > len(frozenset().union(*files))


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """Join the tables, with the columns of all and each row once."""
    table = pa.concat_tables(tables, promote_options="default")
    identity = [name for name in _IDENTITY if name in table.column_names]
    numbered = table.select(identity).append_column("row", pa.array(np.arange(len(table))))
    firsts = numbered.group_by(identity).aggregate([("row", "min")])["row_min"]
    return table if len(firsts) == len(table) else table.take(firsts)
