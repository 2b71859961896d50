"""The rows, as opbench and other tools see them, through reports, compactions and kills."""

import contextlib
import itertools
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opbench
from infra.outside_readers import DUCKDB, with_duckdb, with_pandas, with_polars
from opbench_tasks.base.errors import WorkError
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.pipeline.plan import resume_run
from opbench_tasks.report.assembly import read_report
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store import compaction, layout, parts, reader, tables
from opbench_tasks.store.files import LocalFiles
from opbench_tasks.store.gathering import gather
from opbench_tasks.store.schema import RESULTS
from opbench_tasks.store.store import Store

CASES = {"b": 2, "a": 1, "c": "error"}
ROOT = Path(__file__).parents[3]


class Killed(BaseException):
    pass


def kill():
    raise Killed


def compact(place):
    return list(compaction.compact(Store(str(place))))


def report(place, run_id=None):
    store = Store(str(place))
    store.mark_finished(run_id := run_id or store.latest_run(), 0)
    return finish_run(load_settings(store=str(place)), run_id, {})


def rows(place):
    """As opbench gives them: for each run, through the index, and without it."""
    store, columns = Store(str(place)), ["run_id", "pool", "case_id"]
    by_run = [row for run_id in store.run_ids() for row in store.read_results(run_id, columns)]
    found = sorted(tuple(row.values()) for row in by_run)
    for frame in opbench.results(place, columns=columns), opbench.results(place)[columns]:
        assert sorted(map(tuple, frame.to_numpy())) == found
    return found


def outside(folder):
    found = [sorted(read(str(folder))) for read in (with_pandas, with_duckdb, with_polars)]
    assert found[0] == found[1] == found[2]
    return found[0]


def contents(store):
    return {key: store.files.read(key) for key in store.files.sizes("results")}


@pytest.fixture(autouse=True)
def in_pieces(monkeypatch):
    """Small files are read as large ones are."""
    monkeypatch.setattr(reader, "_WHOLE_BYTES", 0)


@contextlib.contextmanager
def before_step(number, action, kinds=("write", "create", "delete")):
    """Runs the action once, before that change to a local store. Gives whether it came to it."""
    steps, reached = itertools.count(), []

    def stepping(method):
        def step(files, *arguments):
            each = [[[key]] for key in arguments[0]] if method.__name__ == "delete" else [arguments]
            result = None
            for one in each:
                if not reached and next(steps) == number:
                    reached.append(True)
                    action()
                result = method(files, *one)
            return result

        return step

    with pytest.MonkeyPatch.context() as patch:
        for name in kinds:
            patch.setattr(LocalFiles, name, stepping(getattr(LocalFiles, name)))
        yield reached


@pytest.fixture
def copies(tmp_path, add_run):
    """Copies of a store with an indexed run, a reported one, and one that awaits its report."""
    store = Store(str(tmp_path / "first"))
    report(store.location, add_run(store, CASES))
    compact(store.location)
    report(store.location, add_run(store, CASES))
    store.mark_finished(add_run(store, CASES), 0)
    return (shutil.copytree(store.location, tmp_path / str(n)) for n in itertools.count())


@pytest.mark.parametrize("store", ["folder", "minio", "seaweedfs"], indirect=True)
def test_a_report_leaves_one_sorted_file_and_nothing_else_touches_it(store, add_run):
    runs = [add_run(store, CASES) for _ in range(3)]
    before = [sorted(map(str, store.read_results(run_id))) for run_id in runs]
    assert (contents(store), len(rows(store.location))) == ({}, 9)
    for run_id in runs:
        report(store.location, run_id)
    files = contents(store)
    assert [*sorted(files)] == [layout.run_key("results", run_id, 1) for run_id in runs]
    assert pq.read_table(pa.BufferReader(files[max(files)]))["case_name"].to_pylist() == [*"abc"]
    assert store.files.sizes("incoming") == {}

    report(store.location)
    assert [f.rows_written for f in compact(store.location) if f.files_written] == [6, 3]
    assert not any(folder.files_written for folder in compact(store.location))
    assert [sorted(map(str, store.read_results(run_id))) for run_id in runs] == before
    assert (contents(store), len(rows(store.location))) == (files, 9)


@pytest.mark.parametrize("store", ["folder", "minio", "seaweedfs"], indirect=True)
def test_a_file_is_created_only_once(store):
    assert [store.files.create("a/b", data) for data in (b"first", b"second")] == [True, False]
    assert (store.files.read("a/b"), store.files.read_piece("a/b", 1, 3)) == (b"first", b"irs")
    with pytest.raises(FileNotFoundError):
        store.files.read_piece("a/c", 0, 1)


def test_a_resumed_run_adds_a_file_with_only_its_new_rows(tmp_path, add_run):
    store, settings = Store(str(tmp_path)), load_settings(store=str(tmp_path))
    run_id = add_run(store, CASES | {"d": None})
    finish_run(settings, run_id, {0: "died"})
    compact(tmp_path)
    first, [row, *_] = contents(store), store.read_results(run_id)
    resume_run(settings, run_id)
    store.write_results(run_id, 0, [row, row | {"case_id": "d"}])
    assert (len(rows(tmp_path)), len(outside(tmp_path))) == (4, 3)
    report(tmp_path)
    assert rows(tmp_path) == outside(tmp_path) and len(outside(tmp_path)) == 4
    assert first.items() < contents(store).items()


@pytest.mark.parametrize("work", [report, compact])
def test_killed_at_any_step_it_loses_and_doubles_nothing(copies, work):
    expected = rows(next(copies))
    for number, folder in enumerate(copies):
        with before_step(number, kill) as reached, contextlib.suppress(Killed):
            work(folder)
        store = Store(str(folder))
        is_reported = store.read_outcome(store.latest_run())
        assert rows(folder) == expected
        assert outside(folder) in ([expected] if is_reported else [expected, expected[:6]])
        report(folder), compact(folder)
        assert (outside(folder), store.files.sizes("incoming")) == (expected, {})
        if not reached:
            break
    assert number > 2


def test_a_late_row_and_a_second_report_may_come_at_any_step_of_the_first(copies):
    def gather_latest(folder):
        gather(store := Store(str(folder)), store.read_plan(store.latest_run()))

    for number, folder in enumerate(copies):

        def other(folder=folder):
            store = Store(str(folder))
            [row, *_] = store.read_results(run_id := store.latest_run())
            store.write_results(run_id, 9, [row | {"case_id": "late"}])
            gather_latest(folder)

        with before_step(number, other, ("names", "sizes", "create", "delete")) as reached:
            gather_latest(folder)
        if not reached:
            break
        assert len({*with_pandas(folder)}) == len(with_pandas(folder)) == 10
    assert number > 10


@pytest.mark.parametrize(
    "read",
    [
        lambda folder: len(opbench.results(folder, columns=["case_id"])) / 3,
        lambda folder: len(opbench.query("from results", folder)) / 3,
        lambda folder: len((store := Store(str(folder))).read_results(store.latest_run())),
    ],
    ids=["API", "SQL", "report"],
)
def test_a_report_and_a_compaction_at_any_step_of_a_reader_go_unnoticed(copies, read, monkeypatch):
    monkeypatch.setattr(reader, "_THREADS", 1)
    for number, folder in enumerate(copies):

        def both(folder=folder):
            gather(store := Store(str(folder)), store.read_plan(store.latest_run()))
            compact(folder)

        with before_step(number, both, ("read", "names", "sizes")) as came:
            assert read(folder) == 3
        if not came:
            break
    assert number > 4


def test_an_index_may_be_replaced_after_a_reader_has_opened_it(copies, monkeypatch):
    def late(scan, months):
        monkeypatch.setattr(reader.TableReader, "indexes", early)
        found = early(scan, months)
        compact(folder)
        return found

    early, folder = reader.TableReader.indexes, next(copies)
    monkeypatch.setattr(reader.TableReader, "indexes", late)
    assert len(opbench.results(folder, columns=["case_id"])) == 9


def test_a_look_up_reads_the_index_and_only_its_own_batch_of_a_run_under_way(
    tmp_path, add_run, monkeypatch
):
    store, cases = Store(str(tmp_path)), {f"c{n}": 1 + n for n in range(40)}
    report(tmp_path, add_run(store, cases))
    compact(tmp_path)
    store.start_run(store.read_plan(run_id := add_run(store, cases)))
    read = set()
    for name in "read", "read_piece":

        def noting(files, key, *more, method=getattr(LocalFiles, name)):  # noqa: B008
            read.add(key)
            return method(files, key, *more)

        monkeypatch.setattr(LocalFiles, name, noting)
    assert list(opbench.results(tmp_path, case_name="c7", columns=["median_us"]).median_us) == [
        8,
        8,
    ]
    files = sorted(key for key in read if key.endswith(".parquet"))
    assert files[0] == layout.incoming_key("results", run_id, 7)
    assert [key.split("/")[0] for key in files] == ["incoming", "index"]


def test_the_index_follows_the_results_and_may_be_deleted(copies):
    report(folder := next(copies))
    compact(folder)
    expected = rows(folder)
    min(folder.glob("results/*/*")).unlink()
    assert rows(folder) == expected[3:]
    shutil.rmtree(folder / "index")
    assert rows(folder) == expected[3:]
    compact(folder)
    for index in folder.glob("index/*/*"):
        index.write_bytes(b"torn")
    assert rows(folder) == expected[3:]
    assert [(f.files_written, f.skipped) for f in compact(folder) if f.rows_written] == [
        (1, [])
    ] * 2


def test_reports_and_alerts_are_the_same_afterwards(track, tmp_path):
    for time_us in 10, 10, 10, 12, 12:
        last = track.night({"a": time_us, "b": 10})
    compact(tmp_path)
    assert track.store.files.sizes("incoming") == {}
    for path in tmp_path.glob("tracks/*/*"):
        path.write_bytes(b"torn")  # So that everything is worked out from the rows.
    assert read_report(track.settings).findings == last.findings
    assert track.alerts() == [("open", "3", "4")]


def test_what_a_shard_may_still_add_to_stays_until_the_deadline(track, add_run, tmp_path):
    deadline = datetime.now(UTC) + timedelta(hours=1)
    run_id = add_run(track.store, CASES, plan={"deadline": deadline})
    finish_run(track.settings, run_id, {0: "cancelled"})
    compact(tmp_path)
    assert len(track.store.files.sizes("incoming")) == len(rows(tmp_path)) == 3


def test_without_the_right_to_delete_a_run_is_reported_all_the_same(copies, monkeypatch, caplog):
    def refuse(*_):
        raise WorkError("AccessDenied")

    monkeypatch.setattr(LocalFiles, "delete", refuse)
    report(folder := next(copies))
    assert len(rows(folder)) == len(outside(folder)) == 9 and "AccessDenied" in caplog.text


@pytest.mark.parametrize("store", ["folder", "minio"], indirect=True)
def test_damaged_and_foreign_files_are_named_and_left_as_they_are(store, add_run, caplog):
    for name in "abcdef":
        report(store.location, add_run(store, {name: 1}))
    torn, rotten, newer, *_ = sorted(store.files.sizes("results"))
    data, sink = store.files.read(rotten), pa.BufferOutputStream()
    table = pq.read_table(pa.BufferReader(data))
    pq.write_table(table.replace_schema_metadata({"opbench.format": "2"}), sink)
    bad = {
        torn: data[:-100],
        rotten: data[:40] + bytes(2000) + data[2040:],
        newer: sink.getvalue().to_pybytes(),
        "results/month=2026-01/mine.parquet": data,
        "results/notes.txt": b"hello",
    }
    for key, content in bad.items():
        store.files.write(key, content)
    assert sorted(key for one in compact(store.location) for key in one.skipped) == sorted(bad)
    assert {key: store.files.read(key) for key in bad} == bad
    for read in opbench.results, lambda place: opbench.query("from results", place):
        caplog.clear()
        assert sorted(read(store.location).case_id) == [*"def"]
        assert all(key in caplog.text for key in bad) and "its format is 2" in caplog.text


def as_format_1(folder, run_id, merged=()):
    """Moves a run's batches to where format 1 had them, and adds files that merge some."""
    month = folder / "results" / layout.month_of(run_id)
    month.mkdir(parents=True, exist_ok=True)
    for number, file in enumerate(sorted(folder.glob(f"incoming/{run_id}/results-*"))):
        file.rename(month / f"{run_id}-{number:05}.parquet")
    for numbers in merged:
        own = [pq.ParquetFile(month / f"{run_id}-{n:05}.parquet").read() for n in numbers]
        held = frozenset((run_id, number) for number in numbers)
        data = tables.as_sorted_parquet(
            pa.concat_tables(own).cast(RESULTS), 1, parts.parts_note(held)
        )
        (folder / parts.merged_key("results", held)).write_bytes(data)


@pytest.mark.parametrize("merged", [[], [(0, 1, 2)], [(0, 1), (1, 2)]])
def test_what_a_killed_compaction_of_format_1_doubled_is_read_once_and_mended(
    tmp_path, add_run, merged
):
    run_id = add_run(Store(str(first := tmp_path / "first")), CASES)
    expected = rows(first)
    as_format_1(first, run_id, merged)
    for number in itertools.count():
        folder = shutil.copytree(first, tmp_path / str(number))
        with before_step(number, kill) as reached, contextlib.suppress(Killed):
            compact(folder)
        assert rows(folder) == expected
        compact(folder)
        assert rows(folder) == outside(folder) == expected
        if not reached:
            break


def test_a_damaged_merged_file_costs_none_of_its_parts(tmp_path, add_run):
    as_format_1(tmp_path, add_run(Store(str(tmp_path)), CASES), [(0, 1, 2)])
    [merged] = tmp_path.glob("results/*/merged*")
    data = merged.read_bytes()
    merged.write_bytes(data[:40] + bytes(2000) + data[2040:])
    compact(tmp_path)
    assert len(rows(tmp_path)) == 3


def test_a_run_of_format_1_is_resumed_without_a_double(tmp_path, add_run):
    store = Store(str(tmp_path))
    as_format_1(tmp_path, run_id := add_run(store, CASES | {"d": None}))
    [row, *_] = store.read_results(run_id)
    store.write_results(run_id, 0, [row, row | {"case_id": "d"}])
    report(tmp_path)
    assert [case for *_, case in outside(tmp_path)] == [*"abcd"]


READERS = """
import sys
from infra.outside_readers import OutsideReaders
with OutsideReaders(sys.argv[1]) as readers:
    sys.stdin.read()
print(readers.readings > 10, readers.wrong_answers, readers.errors)
"""
REPORTS = """
import sys
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.compaction import compact
from opbench_tasks.store.store import Store
store = Store(sys.argv[1])
for run_id in (run_id for run_id in store.run_ids() if not store.read_outcome(run_id)):
    print(flush=True)
    finish_run(load_settings(store=store.location), run_id, {})
    list(compact(store))
"""


@pytest.mark.parametrize("store", ["folder", "minio"], indirect=True)
def test_other_tools_read_in_a_loop_beside_nights_compactions_and_kills(store, add_run, tool):
    tool(DUCKDB, "DuckDB with httpfs")
    released = ROOT / "tests/stores/format-1"
    for file in (file for file in released.rglob("*") if file.is_file()):
        store.files.write(str(file.relative_to(released)), file.read_bytes())
    pipes, draw = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}, Random(0)
    with subprocess.Popen([sys.executable, "-c", READERS, store.location], **pipes) as readers:
        for _ in range(4):
            for _ in range(2):
                store.mark_finished(add_run(store, CASES, track="other"), 0)
            with subprocess.Popen([sys.executable, "-c", REPORTS, store.location], **pipes) as work:
                work.stdout.readline()
                time.sleep(draw.uniform(0, 1))
                work.kill()
        subprocess.run([sys.executable, "-c", REPORTS, store.location], check=True)
        assert readers.communicate()[0] == b"True [] []\n"
    assert sorted(with_pandas(store.location)) == rows(store.location)
    assert len(rows(store.location)) == 9 + 8 * 3


def test_a_comparison_is_the_same_however_its_baseline_is_written(track):
    track.night({"a": 10})
    [row] = track.store.read_shard_rows("comparisons", run_id := track.night({"a": 10}).plan.run_id)
    again = row["baseline_build"].replace('"copied_to":null', '"copied_to":"elsewhere"')
    assert again != row["baseline_build"]
    track.store.write_shard_rows("comparisons", run_id, 0, [row | {"baseline_build": again}])
    finish_run(track.settings, run_id, {})
    assert track.store.read_shard_rows("comparisons", run_id) == [row]


def test_no_row_is_added_beside_a_file_of_its_run_that_cannot_be_read(tmp_path, add_run):
    finish_run(load_settings(store=str(tmp_path)), add_run(Store(str(tmp_path)), CASES), {})
    [file] = tmp_path.glob("results/*/*")
    file.write_bytes(b"torn")
    compact(tmp_path)
    assert ([*tmp_path.glob("results/*/*")], len(rows(tmp_path))) == ([file], 3)
    file.unlink()
    compact(tmp_path)
    assert len(outside(tmp_path)) == 3
