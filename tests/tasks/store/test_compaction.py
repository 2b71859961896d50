import contextlib
import itertools
import shutil
from datetime import UTC, datetime, timedelta

import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opbench
from opbench_tasks.base.errors import WorkError
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.report.assembly import read_report
from opbench_tasks.store import compaction
from opbench_tasks.store.files import LocalFiles
from opbench_tasks.store.reader import TableReader
from opbench_tasks.store.store import Store

CASES = {"b": 2, "a": 1, "c": "error"}


class Killed(BaseException):
    pass


def compact(place):
    return list(compaction.compact(Store(str(place))))


def rows(place):
    """As opbench gives them, for each run and for the whole history."""
    store, columns = Store(str(place)), ["run_id", "case_id"]
    by_run = [row for run_id in store.run_ids() for row in store.read_results(run_id, columns)]
    found = sorted(map(tuple, opbench.results(place, columns=columns).to_numpy()))
    assert found == sorted((row["run_id"], row["case_id"]) for row in by_run)
    return found


def outside(folder):
    frame = pandas.read_parquet(folder / "results", columns=["run_id", "case_id"])
    return sorted(map(tuple, frame.to_numpy()))


@contextlib.contextmanager
def before_step(number, action, kinds=("write", "delete")):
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
    """Copies of a store with a merged file, and small files in its month and the next."""
    store = Store(str(tmp_path / "first"))
    add_run(store, CASES)
    compact(store.location)
    for _ in range(2):
        add_run(store, CASES)
    return (shutil.copytree(store.location, tmp_path / str(n)) for n in itertools.count())


@pytest.mark.parametrize("store", ["folder", "minio", "seaweedfs"], indirect=True)
def test_it_leaves_a_sorted_file_a_month_with_the_same_rows(store, add_run):
    runs = [add_run(store, CASES) for _ in range(5)]
    before = [sorted(map(str, store.read_results(run_id))) for run_id in runs]
    assert [(m.files_removed, m.rows_written) for m in compact(store.location)] == [(6, 6), (9, 9)]
    assert [sorted(map(str, store.read_results(run_id))) for run_id in runs] == before
    _, february = sorted(store.files.sizes("results"))
    table = pq.read_table(pa.BufferReader(store.files.read(february)))
    assert table["case_name"].to_pylist() == [*"aaabbbccc"] and len(rows(store.location)) == 15
    assert [month.files_written for month in compact(store.location)] == [0, 0]


def test_reports_and_alerts_are_the_same_afterwards(track, tmp_path):
    for time_us in 10, 10, 10, 12, 12:
        report = track.night({"a": time_us, "b": 10})
        track.store.mark_finished(report.plan.run_id, 0)
    compact(tmp_path)
    assert [len(track.store.files.sizes(table)) for table in ("results", "comparisons")] == [2, 2]
    for path in tmp_path.glob("tracks/*/*"):
        path.write_bytes(b"torn")  # So that everything is worked out from the rows.
    assert read_report(track.settings).findings == report.findings
    assert track.alerts() == [("open", "3", "4")]


def test_killed_at_any_step_it_loses_and_doubles_nothing(copies):
    def kill():
        raise Killed

    expected, doubled = rows(next(copies)), 0
    for number, folder in enumerate(copies):
        with before_step(number, kill) as reached, contextlib.suppress(Killed):
            compact(folder)
        assert rows(folder) == expected == sorted(set(outside(folder)))
        doubled += outside(folder) != expected
        compact(folder)
        assert (outside(folder), len(list(folder.glob("results/*/*")))) == (expected, 2)
        if not reached:
            break
    assert number > doubled > 0


def test_a_night_and_a_second_compaction_may_come_at_any_step(copies, tmp_path, add_run):
    for number, folder in enumerate(copies):

        def others(folder=folder):
            add_run(Store(str(folder)), CASES)
            compact(folder)

        with before_step(number, others, ("read", "write", "delete")) as reached:
            compact(folder)
        if not reached:
            break
        expected = rows(folder)
        compact(folder)
        assert outside(folder) == expected and len(set(expected)) == len(expected) == 12
    assert number > 10


@pytest.mark.parametrize(
    "read",
    [
        lambda folder: len(opbench.results(folder, since="2026-02-01")),
        lambda folder: len(opbench.query("from results where run_id > '202602'", folder)),
        lambda folder: len((store := Store(str(folder))).read_results(store.latest_run())),
    ],
    ids=["API", "SQL", "report"],
)
def test_a_compaction_at_any_step_of_a_reader_goes_unnoticed(copies, read):
    for number, folder in enumerate(copies):
        with before_step(number, lambda f=folder: compact(f), ("read", "names", "sizes")) as came:
            assert read(folder) == 3
        if not came:
            break
    assert number > 4


@pytest.mark.parametrize("store", ["folder", "minio", "seaweedfs"], indirect=True)
def test_a_merged_file_may_be_replaced_after_a_reader_has_listed_it(store, add_run, monkeypatch):
    add_run(store, CASES)
    compact(store.location)
    add_run(store, CASES)

    def late(scan, keys):
        monkeypatch.setattr(TableReader, "open", early)
        compact(store.location)
        return early(scan, keys)

    early = TableReader.open
    monkeypatch.setattr(TableReader, "open", late)
    assert len(opbench.results(store.location, until="2026-01-30")) == 3


def test_files_that_two_compactions_left_overlapping_become_one(tmp_path, add_run):
    store = Store(str(tmp_path / "a"))
    add_run(store, CASES)
    parts = sorted((tmp_path / "a").glob("results/*/*"))
    other = shutil.copytree(store.location, tmp_path / "b")
    parts[0].unlink()
    (other / parts[2].relative_to(store.location)).unlink()
    compact(store.location), compact(other)
    shutil.copytree(other, store.location, dirs_exist_ok=True)
    assert (len(outside(tmp_path / "a")), len(rows(store.location))) == (4, 3)
    compact(store.location)
    assert len(outside(tmp_path / "a")) == 3


def test_a_run_under_way_is_left_alone_and_a_late_part_doubles_nothing(track, add_run, tmp_path):
    deadline = datetime.now(UTC) + timedelta(hours=1)
    run_id = add_run(track.store, CASES, plan={"deadline": deadline})
    assert [month.files_removed for month in compact(tmp_path)] == [0]
    late = track.store.read_results(run_id, batches={0})
    finish_run(track.settings, run_id, {})
    assert [month.files_removed for month in compact(tmp_path)] == [3]
    track.store.write_results(run_id, 0, late)
    assert len(outside(tmp_path)) == 3


def test_a_batch_that_a_resumed_run_may_still_fill_stays_apart(tmp_path, add_run):
    store = Store(str(tmp_path))
    plan = store.read_plan(add_run(store, CASES | {"d": None}))
    first, *_, lost = plan.shards[0].batches
    first.cases += lost.cases
    store.write_plan(plan)
    compact(tmp_path)
    [row] = store.read_results(plan.run_id, batches={0})
    store.write_results(plan.run_id, 0, [row, row | {"case_id": "d"}])
    compact(tmp_path)
    assert [case for _, case in outside(tmp_path)] == [*"abcd"]
    assert len(store.files.sizes("results")) == 1


def test_a_full_file_is_not_written_again(tmp_path, add_run, monkeypatch):
    monkeypatch.setattr(compaction, "MOST_ROWS", 6)
    for _ in range(6):
        add_run(Store(str(tmp_path)), CASES)
        written = sum(month.rows_written for month in compact(tmp_path))
    assert (written, len(list(tmp_path.glob("results/*/*"))), len(rows(tmp_path))) == (6, 3, 18)


@pytest.mark.parametrize("store", ["folder", "minio"], indirect=True)
def test_damaged_and_foreign_files_are_named_and_left_as_they_are(store, add_run, caplog):
    add_run(store, dict.fromkeys("abcdef", 1))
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
    assert sorted(key for month in compact(store.location) for key in month.skipped) == sorted(bad)
    assert {key: store.files.read(key) for key in bad} == bad
    for read in opbench.results, lambda place: opbench.query("from results", place):
        caplog.clear()
        assert sorted(read(store.location).case_id) == [*"def"]
        assert all(key in caplog.text for key in bad) and "its format is 2" in caplog.text


def test_a_damaged_merged_file_costs_none_of_its_parts(copies):
    folder = next(copies)
    expected = rows(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalFiles, "delete", lambda *_: None)
        compact(folder)
    [merged] = folder.glob("results/month=2026-02/merged*")
    data = merged.read_bytes()
    merged.write_bytes(data[:40] + bytes(2000) + data[2040:])
    assert len(opbench.results(folder)) == len(expected)
    compact(folder)
    assert rows(folder) == outside(folder) == expected


def test_without_the_right_to_delete_it_writes_nothing(copies, monkeypatch):
    def refuse(*_):
        raise WorkError("AccessDenied")

    folder = next(copies)
    monkeypatch.setattr(LocalFiles, "delete", refuse)
    with pytest.raises(WorkError, match="AccessDenied"):
        compact(folder)
    assert len(outside(folder)) == 9
