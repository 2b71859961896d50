"""The keys (relative paths) of the files in a store."""

import re
from urllib.parse import quote

from opbench_tasks.store.schema import TABLES

RUN_ID_PATTERN = r"\d{8}-\d{6}-[0-9a-f]{7}"
INCOMING = "incoming"  # Workers write only in this folder.
INDEX = "index"  # Everything in this folder is derived from other files, and may be deleted.
PAIRS = f"{INDEX}/pairs"
BISECTIONS = f"{INCOMING}/bisections"
WRITABLE = f"{INCOMING}/writable"

_RUN = f"({RUN_ID_PATTERN})"
_TABLE = f"({'|'.join(TABLES)})"
_MONTH = r"month=\d{4}-\d\d"
RUN_FILE = re.compile(rf"{_TABLE}/{_MONTH}/{_RUN}(?:\.(\d+))?\.parquet")
INCOMING_FILE = re.compile(rf"{INCOMING}/{_RUN}/{_TABLE}-(\d+)\.parquet")
INDEX_FILE = re.compile(rf"{INDEX}/({_MONTH})/\d+-[0-9a-f]+\.parquet")
PAIRS_FILE = re.compile(rf"{PAIRS}/({_MONTH})/[0-9a-f]+\.parquet")
# Stores of format 1 have a "part" file per batch or shard, and files that merge several parts.
PART_FILE = re.compile(rf"{_TABLE}/{_MONTH}/{_RUN}-(\d+)\.parquet")
MERGED_FILE = re.compile(rf"{_TABLE}/{_MONTH}/merged-{_RUN}-{_RUN}-[0-9a-f]+\.parquet")

_FILES_OF_A_RUN = r"(plan|outcome|suspects|shards/\d+|posts/[\w-]+)\.json|summary\.md|finished/\d+"
_OTHER_FILES = [
    WRITABLE,
    rf"runs/{_RUN}/({_FILES_OF_A_RUN})",
    rf"{INCOMING}/{_RUN}/(shard-\d+\.json|finished-\d+)",
    rf"(decisions|{BISECTIONS})/[^./][^/]*\.json",
    rf"tracks/track=[^/]+/{_RUN}\.parquet",
    rf"announced/track=[^/]+/{_RUN}-[0-9a-f-]+\.json",
    rf"{INDEX}/runs/{_RUN}\.json",
]
FOLDERS = (*TABLES, "runs", INCOMING, "decisions", "tracks", "announced", INDEX)


def is_ours(key: str) -> bool:
    """Return whether the key has the form of one that opbench writes."""
    patterns: list[str | re.Pattern[str]] = [
        RUN_FILE,
        INCOMING_FILE,
        INDEX_FILE,
        PAIRS_FILE,
        PART_FILE,
        MERGED_FILE,
        *_OTHER_FILES,
    ]
    return any(re.fullmatch(pattern, key) for pattern in patterns)


def month_of(run_id: str) -> str:
    return f"month={run_id[:4]}-{run_id[4:6]}"


def run_key(table: str, run_id: str, number: int) -> str:
    """Return the key of a run's file in a table.

    The first file has the number 1. Later ones hold the rows that were added by resuming the run.
    """
    return f"{table}/{month_of(run_id)}/{run_id}{f'.{number}' if number > 1 else ''}.parquet"


def incoming_key(table: str, run_id: str, number: int) -> str:
    """Return the key under which a worker uploads the rows of a batch or of a shard."""
    return f"{INCOMING}/{run_id}/{table}-{number:05}.parquet"


def batches_key(run_id: str) -> str:
    """Return the key of the file that lists the case names in each batch of an unfinished run."""
    return f"{INDEX}/runs/{run_id}.json"


def track_folder(track: str, home: str = "tracks") -> str:
    return f"{home}/track={quote(track, safe='')}"


def runs_in(key: str) -> tuple[str, str] | None:
    """Return the first and the last run id in a table's file, or None for any other key."""
    if merged := MERGED_FILE.fullmatch(key):
        return merged[2], merged[3]
    single = RUN_FILE.fullmatch(key) or PART_FILE.fullmatch(key)
    return (single[2], single[2]) if single else None
