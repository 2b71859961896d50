"""Which rows a table's file holds, where that of format 1 may hold another's too.

A merged file of that format names its parts, and a compaction that was killed left both. A file is
live unless those that outrank it hold all its parts.
"""

import json
from collections.abc import Collection, Mapping

import pyarrow.parquet as pq
from pydantic import TypeAdapter

from opbench_probe.base.protocol import digest
from opbench_tasks.store import layout

# A run, and a batch of its results or a shard of its comparisons. Its own files count down from -1.
Part = tuple[str, int]
Parts = frozenset[Part]
_HELD = "opbench.parts"


def parts_in(key: str, footer: pq.FileMetaData) -> Parts:
    if own := layout.RUN_FILE.fullmatch(key):
        return frozenset([(own[2], -int(own[3] or 1))])
    if part := layout.PART_FILE.fullmatch(key):
        return frozenset([(part[2], int(part[3]))])
    by_run = TypeAdapter(dict[str, list[int]]).validate_json(
        (footer.metadata or {}).get(_HELD.encode(), b"{}")
    )
    if not by_run:
        raise ValueError("it does not say which parts it holds")
    return frozenset((run_id, number) for run_id, own in by_run.items() for number in own)


def live_files(files: Mapping[str, Parts]) -> list[str]:
    """Return the keys of the files that hold some part which no better file holds."""
    held: set[Part] = set()
    keys = []
    for key in sorted(files, key=lambda k: (len(files[k]), "/merged-" in k, k), reverse=True):
        if not files[key] <= held:
            held |= files[key]
            keys.append(key)
    return sorted(keys)


def overlap(files: Collection[Parts]) -> bool:
    """Say whether files share some of their parts, as two compactions at once left them."""
    return sum(map(len, files)) > len(frozenset().union(*files))


def merged_key(table: str, parts: Parts) -> str:
    first, last = min(parts)[0], max(parts)[0]
    return f"{table}/{layout.month_of(first)}/merged-{first}-{last}-{digest(sorted(parts))}.parquet"


def parts_note(parts: Parts) -> dict[str, str]:
    """Return the entry of a merged file's footer that names its parts."""
    by_run: dict[str, list[int]] = {}
    for run_id, number in sorted(parts):
        by_run.setdefault(run_id, []).append(number)
    return {_HELD: json.dumps(by_run, separators=(",", ":"))}
