"""S3 that is down, throttles or fails. The servers are real; a proxy adds the failures."""

import http.client
import os
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import botocore.session
import pytest

import opbench
from opbench_tasks.base.deadline import DeadlineReached, until
from opbench_tasks.base.errors import StoreDown, WorkError
from opbench_tasks.store import reader
from opbench_tasks.store.gathering import gather
from opbench_tasks.store.store import Store


class Statuses(list):
    def __init__(self):
        self.seen = []


@pytest.fixture
def refusals(s3_location, monkeypatch):
    """A list. Each request takes a status from it and gets that, until it is empty."""
    statuses, real = Statuses(), os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            statuses.seen.append((self.command, self.path, self.headers))
            if statuses:
                status, data = statuses.pop(0), b"<Error><Code>SlowDown</Code></Error>"
            else:
                upstream = http.client.HTTPConnection(real)
                upstream.request(self.command, self.path, body, dict(self.headers))
                status, data = (reply := upstream.getresponse()).status, reply.read()
                upstream.close()
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_PUT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield statuses
        proxy.shutdown()


@pytest.fixture
def run(s3_location, add_run):
    def make():
        run_id = add_run(Store(s3_location), {"a": 1})
        return run_id, Store(s3_location).read_results(run_id)[0]

    return make


def test_rows_wait_on_disk_while_s3_refuses_and_go_up_later(s3_location, refusals, run, tmp_path):
    (run_id, row), store = run(), Store(s3_location, patient=True, outbox=tmp_path)
    refusals += [503, 500, 429]
    for batch in 1, 2:
        store.write_results(run_id, batch, [row | {"case_id": str(batch)}])
    assert (len(store.outbox.waiting()), refusals) == (2, [500, 429])  # It does not keep trying.
    store.mark_finished(run_id, 0)
    assert [row["case_id"] for row in store.read_results(run_id)] == ["a", "1", "2"]
    assert (store.outbox.waiting(), store.finished_shards(run_id)) == ([], {0})


def test_rows_that_a_dead_shard_left_go_up_but_undo_no_later_work(
    s3_location, s3_server, run, tmp_path
):
    (run_id, row), dead = run(), Store(s3_location, outbox=tmp_path)
    s3_server.kill("s3")
    for batch in 1, 2:
        dead.write_results(run_id, batch, [row | {"case_id": f"late {batch}"}])
    with pytest.raises(StoreDown):
        dead.run_ids()
    with pytest.raises(DeadlineReached), until(datetime.now(UTC) + timedelta(seconds=2)):
        Store(s3_location, patient=True)

    s3_server.revive()
    with until(datetime.now(UTC) + timedelta(seconds=150)):
        elsewhere = Store(s3_location, patient=True, outbox=tmp_path / "elsewhere")
        elsewhere.write_results(run_id, 2, [row | {"case_id": name} for name in "xy"])
        elsewhere.mark_finished(run_id, 0)
        Store(s3_location, patient=True, outbox=tmp_path).empty_outbox()
        rows = elsewhere.read_results(run_id)
    assert [row["case_id"] for row in rows] == ["a", "late 1", "x", "y"]


def test_a_refusal_that_will_not_pass_is_an_error_and_the_rows_are_kept(
    s3_location, refusals, run, tmp_path
):
    (run_id, row), store = run(), Store(s3_location, patient=True, outbox=tmp_path)
    refusals.append(403)
    with pytest.raises(WorkError, match="credentials"):
        store.write_results(run_id, 1, [row])
    assert len(store.outbox.waiting()) == 1


def test_a_full_disk_is_named_and_harms_no_stored_row(s3_location, run, tmp_path, monkeypatch):
    (run_id, row), store = run(), Store(s3_location, outbox=tmp_path)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(WorkError, match=r"outbox \(under cache.folder\).*No space left"):
        store.write_results(run_id, 0, [row, row])
    assert (store.read_results(run_id), store.outbox.waiting()) == ([row], [])


def test_rows_that_have_waited_since_format_1_go_to_incoming(s3_location, run, tmp_path):
    (run_id, _), store = run(), Store(s3_location, outbox=tmp_path)
    data = store.files.read(key := f"incoming/{run_id}/results-00000.parquet")
    store.files.delete([key])
    store.outbox.put(f"results/month=2026-01/{run_id}-00000.parquet", data)
    assert (store.files.read(key), store.files.sizes("results")) == (data, {})


def test_every_request_takes_the_proxy_and_no_upload_has_a_trailer(
    s3_location, refusals, run, monkeypatch, free_port
):
    monkeypatch.setattr(reader, "_WHOLE_BYTES", 0)
    proxied = {"http_proxy": os.environ["AWS_ENDPOINT_URL"], "no_proxy": "", "NO_PROXY": ""}
    proxied["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_port()}"  # Nothing is there.
    with mock.patch.dict(os.environ, proxied):
        store = Store(s3_location)
        gather(store, store.read_plan(run()[0]))
        assert list(opbench.query("select median_us from results", s3_location).median_us) == [1]
    assert any(headers["Range"] for *_, headers in refusals.seen)
    uploaded = {name.lower() for way, _, own in refusals.seen if way == "PUT" for name in own}
    assert not [name for name in uploaded if "checksum" in name or "trailer" in name]


def test_credentials_are_looked_up_once_and_again_after_a_miss(s3_location, monkeypatch):
    real, answers = botocore.session.Session.get_credentials, []

    def flaky(session):
        answers.append(real(session) if answers else None)
        return answers[-1]

    monkeypatch.setattr(botocore.session.Session, "get_credentials", flaky)
    monkeypatch.setenv("AWS_SDK_UA_APP_ID", "a session of its own")
    Store(s3_location)
    asked = len(answers)
    Store(s3_location)
    assert len(answers) == asked > 1
