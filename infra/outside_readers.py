"""Reads a store's results in a loop with pandas, DuckDB and Polars, as analysts do."""

import json
import os
import subprocess
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Self

import duckdb
import pandas
import polars

from opbench_tasks.store.store import Store

# This build has the httpfs extension.
DUCKDB = Path(__file__).absolute().parents[1] / ".tools/duckdb/bin/duckdb"
_COLUMNS = ["run_id", "pool", "case_id"]
Rows = list[tuple[str, ...]]


def with_pandas(store: str) -> Rows:
    return [*map(tuple, pandas.read_parquet(f"{store}/results", columns=_COLUMNS).to_numpy())]


def with_polars(store: str) -> Rows:
    return polars.scan_parquet(f"{store}/results/").select(_COLUMNS).collect().rows()


def with_duckdb(store: str) -> Rows:
    sql = f"select {', '.join(_COLUMNS)} from '{store}/results/*/*.parquet'"
    if not store.startswith("s3://"):
        return duckdb.connect().sql(sql).fetchall()
    host = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    setup = f"""
        set autoinstall_known_extensions = false; load httpfs; set s3_endpoint = '{host}';
        set s3_use_ssl = false; set s3_url_style = 'path';"""
    flags = ["-json", "-unsigned"]  # conda-forge's build of httpfs is not signed.
    output = subprocess.check_output([DUCKDB, *flags, "-c", setup + sql], text=True)
    return [tuple(row.values()) for row in json.loads(output)]


class OutsideReaders:
    """Reads the store repeatedly in a background thread, and records wrong answers and errors.

    An answer is wrong if it has a duplicate row, or lacks rows of a run that was reported before
    the read began.
    """

    def __init__(self, store: str, every_s: float = 0) -> None:
        self._store, self._every_s, self._ended = store, every_s, threading.Event()
        self._thread = threading.Thread(target=self._loop)
        self.wrong_answers: list[str] = []
        self.errors: list[str] = []
        self.readings = 0

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def _loop(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._ended.is_set()
            for read in with_pandas, with_duckdb, with_polars:
                try:
                    self._check(read)
                except Exception as error:
                    self.errors.append(f"{read.__name__} failed: {error!r}")
                self._ended.wait(self._every_s)

    def _check(self, read: Callable[[str], Rows]) -> None:
        store = Store(self._store)
        outcomes = filter(None, map(store.read_outcome, store.run_ids()))
        reported = Counter({one.run_id: sum(one.statuses.values()) for one in outcomes})
        if not reported.total():  # All three tools raise an error on a folder that does not exist.
            return
        rows = read(self._store)
        self.readings += 1
        if len(rows) > len({*rows}):
            self.wrong_answers.append(f"{read.__name__} saw a row twice")
        if reported - Counter(row[0] for row in rows):
            self.wrong_answers.append(f"{read.__name__} saw too few rows")
