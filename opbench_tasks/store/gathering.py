"""Moves the files that workers have uploaded to incoming/ into the tables and into runs/.

A table's file is written once and atomically, and holds only the rows that the run's earlier files
lack. So a reader that lists a table at any moment gets each row once, and no file changes while it
is being read.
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
    """Gather a run. Return the number of rows added, and of files deleted from incoming/.

    A shard's files are deleted once the shard has finished, or in any case if the run `is_over`.
    """
    run_id, folder = plan.run_id, f"{layout.INCOMING}/{plan.run_id}"
    # Read this first: a shard marks itself as finished only after it has uploaded its last rows.
    finished = store.finished_shards(run_id)
    if not (sizes := store.files.sizes(folder)):
        return 0, 0
    store.skipped.add_foreign(sizes)
    # Add the results last, so that a reader who finds a run there finds its other tables too.
    added = sum(_add_rows(store, table, run_id) for table in reversed(TABLES))
    for shard in plan.shards:
        uploaded = f"{folder}/shard-{shard.number}.json"
        if uploaded in sizes and (record := store.read_or_skip(ShardRecord, uploaded)):
            store.write_record(f"runs/{run_id}/shards/{shard.number}.json", record)
        if f"{folder}/finished-{shard.number}" in sizes:
            store.files.write(f"runs/{run_id}/finished/{shard.number}", b"finished\n")

    spans = filter(None, map(layout.runs_in, store.skipped))
    if any(first <= run_id <= last for first, last in spans):
        # One of the run's stored files is damaged, so incoming/ may hold the only copy of its rows.
        return added, 0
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
    except WorkError as error:  # Files that stay in incoming/ do no harm: no row is read twice.
        logging.getLogger("opbench").warning("%s", error)
        return added, 0
    return added, len(done)


def gather_if_possible(store: Store, plan: Plan) -> None:
    with suppress(WorkError):
        gather(store, plan)


def _add_rows(store: Store, table: str, run_id: str) -> int:
    def attempt(reader: TableReader) -> int | None:
        if table == "leads" and not reader.keys_of_run("comparisons", run_id):
            return 0  # The comparisons are gathered next, and will already contain these leads.
        incoming = reader.incoming(table, reader.incoming_keys(table, run_id).values())
        # Drop metrics whose comparison was never stored. The killed shard may measure it again.
        if table == "metrics" and len(incoming):
            made = reader.rows_of_run("comparisons", run_id, tables.COMPARISON_KEY, None)
            incoming = tables.of_comparisons(incoming, made)
        keys = reader.keys_of_run(table, run_id)
        rows = tables.rows_not_in(reader.identities(table, keys, [run_id]), incoming)
        # A skipped file of the run may already hold these rows.
        if not len(rows) or store.skipped.keys() & keys:
            return 0
        numbers = [int(m[3] or 1) for m in map(layout.RUN_FILE.fullmatch, keys) if m]
        key = layout.run_key(table, run_id, max(numbers, default=0) + 1)
        rows = rows.replace_schema_metadata(TABLES[table].metadata)
        is_first = store.files.create(key, tables.as_sorted_parquet(rows, ROW_GROUPS))
        return len(rows) if is_first else None

    for _ in range(10):  # Retry, since another process may be gathering the same run.
        if (added := store.read_tables(attempt)) is not None:
            return added
    raise WorkError(
        f"no file could be added to {store.location}/{table} for the run {run_id}: "
        "its name was already taken in each of 10 attempts"
    )
