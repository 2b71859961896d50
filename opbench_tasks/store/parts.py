"""Works out which of a table's files to read, so that no row is read twice.

In a store of format 1, compaction merged the small "part" files into one, whose footer lists those
parts. A compaction that was killed left both the merged file and its parts behind. Only the live
files are read: those that hold some part which no preferred file holds.
"""

import json
from collections.abc import Collection, Mapping

import pyarrow.parquet as pq
from pydantic import TypeAdapter

from opbench_probe.base.protocol import digest
from opbench_tasks.store import layout

# A part is a run id and a number: that of a batch for results, or of a shard for comparisons. The
# files of format 2, which each hold rows of one run, are numbered -1, -2 and so on.
Part = tuple[str, int]
Parts = frozenset[Part]
_PARTS_KEY = "opbench.parts"


def parts_in(key: str, footer: pq.FileMetaData) -> Parts:
    """Return the parts that a file holds, from its name or, for a merged file, from its footer."""
    if run_file := layout.RUN_FILE.fullmatch(key):
        return frozenset([(run_file[2], -int(run_file[3] or 1))])
    if part := layout.PART_FILE.fullmatch(key):
        return frozenset([(part[2], int(part[3]))])
    by_run = TypeAdapter(dict[str, list[int]]).validate_json(
        (footer.metadata or {}).get(_PARTS_KEY.encode(), b"{}")
    )
    if not by_run:
        raise ValueError("its footer does not list the parts that were merged into it")
    return frozenset((run_id, number) for run_id, numbers in by_run.items() for number in numbers)


def live_files(files: Mapping[str, Parts]) -> list[str]:
    """Return the keys of the files to read. Files with more parts are preferred."""
    held: set[Part] = set()
    keys = []
    for key in sorted(files, key=lambda k: (len(files[k]), "/merged-" in k, k), reverse=True):
        if not files[key] <= held:
            held |= files[key]
            keys.append(key)
    return sorted(keys)


def overlap(files: Collection[Parts]) -> bool:
    """Return whether any part is in several files, as after two simultaneous compactions."""
    return sum(map(len, files)) > len(frozenset().union(*files))


def merged_key(table: str, parts: Parts) -> str:
    first, last = min(parts)[0], max(parts)[0]
    return f"{table}/{layout.month_of(first)}/merged-{first}-{last}-{digest(sorted(parts))}.parquet"


def parts_note(parts: Parts) -> dict[str, str]:
    """Return the entry for a merged file's footer that lists its parts."""
    by_run: dict[str, list[int]] = {}
    for run_id, number in sorted(parts):
        by_run.setdefault(run_id, []).append(number)
    return {_PARTS_KEY: json.dumps(by_run, separators=(",", ":"))}
