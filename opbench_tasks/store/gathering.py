"""Moves what workers have handed in to its lasting place.

A table's file is written once, whole, and holds only rows that the run's earlier files lack. So
whoever lists a table at any moment gets each row once, and no file changes under a reader.
"""

import logging
import re
from contextlib import suppress

from opbench_tasks.base.errors import StoreDown, WorkError
from opbench_tasks.store import layout, tables
from opbench_tasks.store.reader import TableReader
from opbench_tasks.store.records import Plan, ShardRecord
from opbench_tasks.store.schema import BY_BATCH, TABLES
from opbench_tasks.store.store import Store

ROW_GROUPS = 8
_NUMBERED = re.compile(r".*/([a-z]+)-(\d+)(\.\w+)?")


def gather(store: Store, plan: Plan, is_over: bool = False) -> tuple[int, int]:
    """Return how many rows were added, and how many files have left incoming/.

    A shard's files leave once it has finished, or once the run `is_over`.
    """
    run_id, folder = plan.run_id, f"{layout.INCOMING}/{plan.run_id}"
    finished = store.finished_shards(run_id)  # First: a shard says so after its last rows.
    if not (sizes := store.files.sizes(folder)):
        return 0, 0
    store.skipped.add_foreign(sizes)
    # The results come last, so that whoever finds a run there finds the rest of it too.
    added = sum(_add_rows(store, table, run_id) for table in reversed(TABLES))
    for shard in plan.shards:
        handed_in = f"{folder}/shard-{shard.number}.json"
        if handed_in in sizes and (record := store.read_or_skip(ShardRecord, handed_in)):
            store.write_record(f"runs/{run_id}/shards/{shard.number}.json", record)
        if f"{folder}/finished-{shard.number}" in sizes:
            store.files.write(f"runs/{run_id}/finished/{shard.number}", b"finished\n")

    spans = filter(None, map(layout.runs_in, store.skipped))
    if any(first <= run_id <= last for first, last in spans):
        return added, 0  # Until the damaged file is moved away, incoming/ may be all that there is.
    batches = {b.number for shard in plan.shards if shard.number in finished for b in shard.batches}
    unchanged = dict(sizes.items() & store.files.sizes(folder).items())
    done = [
        key
        for key in sorted(unchanged.keys() - store.skipped.keys())
        if (name := _NUMBERED.fullmatch(key))
        and (is_over or int(name[2]) in (batches if name[1] in BY_BATCH else finished))
    ]
    try:
        store.files.delete(done)
    except StoreDown:
        raise
    except WorkError as error:  # They double no row where they are.
        logging.getLogger("opbench").warning("%s", error)
        return added, 0
    return added, len(done)


def gather_if_possible(store: Store, plan: Plan) -> None:
    with suppress(WorkError):
        gather(store, plan)


def _add_rows(store: Store, table: str, run_id: str) -> int:
    def attempt(reader: TableReader) -> int | None:
        if table == "leads" and not reader.keys_of_run("comparisons", run_id):
            return 0  # The comparisons, which are gathered next, bring their leads themselves.
        incoming = reader.incoming(table, reader.incoming_keys(table, run_id).values())
        if table == "metrics" and len(incoming):  # A killed shard may make that comparison again.
            made = reader.rows_of_run("comparisons", run_id, tables.OF_A_COMPARISON, None)
            incoming = tables.of_comparisons(incoming, made)
        keys = reader.keys_of_run(table, run_id)
        rows = tables.beyond(reader.identities(table, keys, [run_id]), incoming)
        if not len(rows) or store.skipped.keys() & keys:  # That file may hold these very rows.
            return 0
        numbers = [int(m[3] or 1) for m in map(layout.RUN_FILE.fullmatch, keys) if m]
        key = layout.run_key(table, run_id, max(numbers, default=0) + 1)
        rows = rows.replace_schema_metadata(TABLES[table].metadata)
        is_first = store.files.create(key, tables.as_sorted_parquet(rows, ROW_GROUPS))
        return len(rows) if is_first else None

    for _ in range(10):  # Another report of the run may be at the same work.
        if (added := store.read_tables(attempt)) is not None:
            return added
    raise WorkError(f"{store.location}/{table} takes no file for the run {run_id}")
