import base64
import hashlib
import os

import pytest
from botocore.httpsession import URLLib3Session

from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.base.scratch import in_use
from opbench_tasks.store.files import LocalFiles
from opbench_tasks.store.store import Store


@pytest.mark.parametrize("store", ["folder", "minio", "seaweedfs"], indirect=True)
def test_runs_come_back_as_they_were_written(store, add_run):
    assert store.run_ids() == []
    runs = [add_run(store, {"a": 1.5 + n, "b": "error", "c": None}) for n in range(3)]
    assert store.run_ids() == runs
    assert [case.case_id for case in store.read_plan(runs[2]).cases()] == ["a", "b", "c"]
    rows = store.read_results(runs[2])
    assert [(row["status"], row["median_us"]) for row in rows] == [("ok", 3.5), ("error", None)]
    assert store.read_outcome(runs[2]) is None


@pytest.mark.parametrize("store", ["folder", "minio"], indirect=True)
def test_writing_a_batch_again_doubles_no_row(store, add_run):
    run_id = add_run(store, {"a": 1})
    [row] = store.read_results(run_id)
    store.write_results(run_id, 0, [row | {"median_us": 2}])
    assert [row["median_us"] for row in store.read_results(run_id)] == [2]


def test_a_run_id_cannot_leave_the_store(store, add_run):
    run_id = add_run(store, {"a": 1})
    with pytest.raises(UsageError, match=f"unknown run .* nearest: {run_id}"):
        store.read_plan(f"../runs/{run_id}")


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    files = LocalFiles(tmp_path)
    files.write("results/a", b"old")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(WorkError, match=r"cannot be written.*No space left"):
        files.write("results/a", b"new")
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [b"old"]


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    (tmp_path / "opbench.json").write_text('{"format": 3}')
    with pytest.raises(UsageError, match=r"format 3.*upgrade opbench"):
        Store(str(tmp_path))


@pytest.mark.parametrize("location", ["gs://bucket", "s3://", "s3://key:secret@bucket/x"])
def test_a_wrong_location_is_refused_without_repeating_it(location):
    with pytest.raises(UsageError, match=r"^the store must be a folder or s3://bucket/prefix$"):
        Store(location)


@pytest.mark.parametrize("s3_server", ["minio", "seaweedfs"], indirect=True)
def test_s3_faults_are_explained(s3_location, monkeypatch, free_port):
    with pytest.raises(WorkError, match="NoSuchBucket"):
        Store("s3://no-such-bucket/x")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2-hunter2")
    with pytest.raises(WorkError, match="SignatureDoesNotMatch") as caught:
        Store(s3_location)
    assert "hunter2" not in str(caught.value)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(WorkError, match="Could not connect"):
        Store(s3_location)


@pytest.mark.parametrize("s3_server", ["minio", "seaweedfs"], indirect=True)
def test_a_delete_carries_the_md5_that_older_stores_insist_on(s3_location, monkeypatch):
    files, sent, send = Store(s3_location).files, [], URLLib3Session.send
    for key in "index/a", "index/ü", "index/kept":
        files.write(key, b"x")
    with monkeypatch.context() as patch:
        patch.setattr(URLLib3Session, "send", lambda *both: sent.append(both[1]) or send(*both))
        files.delete(["index/a", "index/ü"])
    [request] = sent
    assert base64.b64decode(request.headers["Content-MD5"]) == hashlib.md5(request.body).digest()
    assert files.names("index") == ["kept"]


def test_a_plan_of_another_run_is_refused(store, add_run):
    one, other = add_run(store, {"a": 1}), add_run(store, {"a": 1})
    store.files.write(f"runs/{other}/plan.json", store.files.read(f"runs/{one}/plan.json"))
    with pytest.raises(WorkError, match=f"is the plan of the run '{one}'"):
        store.read_plan(other)


def test_a_changed_byte_of_a_snapshot_is_noticed(track, tmp_path):
    run_id = track.night({f"case {n}": 1 + n for n in range(5)}).plan.run_id
    [file] = tmp_path.glob("tracks/*/*")
    data, sound = file.read_bytes(), track.store.read_series("nightly", run_id)
    noticed = 0
    for at in range(0, len(data), 41):
        file.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        try:
            read = track.store.read_series("nightly", run_id)
        except WorkError:
            noticed += 1
        else:
            header = (read.schema.metadata or {}).get(b"opbench.ledger")
            if header and read.column_names == sound.column_names:  # Or no ledger is made of it.
                assert header == sound.schema.metadata[b"opbench.ledger"]
                assert read.columns == sound.columns
    assert noticed > 50


def test_a_killed_writers_draft_goes_with_the_next_and_a_live_ones_stays(tmp_path):
    (drafts := tmp_path / ".drafts").mkdir()
    for name in "dead", "live":
        (drafts / name).write_bytes(b"half")
    with in_use(drafts / "live"):
        LocalFiles(tmp_path).write("a", b"")
    assert [path.name for path in drafts.iterdir()] == ["live"]
