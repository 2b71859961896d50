"""The deployed pipeline, on the stack that `make up` starts."""

import json
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from zoneinfo import ZoneInfo

import httpx
import pandas
import pytest
from botocore.exceptions import ClientError

from infra.s3_server import client
from tests.counted_run import counted_run
from tests.stand_ins import Webhook

ONE_PROBE = "timing = { processes = 1, rounds = 3, inspect = false }\n"
QUICK = f"{ONE_PROBE}suite = 'idle.py'\n"
IDLE = """
class Idle(op_bench.TorchBenchmarkBase):
    def init(self, op_func): pass
    def forward(self): pass
ops = [{"op_name": name, "op_func": None} for name in "ab"]
op_bench.generate_pt_tests_from_op_list(ops, ONE, Idle)
"""


@pytest.fixture(autouse=True)
def idle_suite(stack, write_benchmark):
    write_benchmark(stack.folder / "idle.py", IDLE)


def artifacts(stack, kind):
    return [a["data"] for a in stack.api("artifacts/filter", artifacts={"type": {"any_": [kind]}})]


def test_a_deployed_run_fans_out_stores_and_publishes(stack, deploy, wait_until):
    assert "opbench/full runs on the pool opbench" in deploy(ONE_PROBE, "store")
    parent = stack.run("--param tag=long --param operators=abs,log_,clamp")
    assert parent["state_type"] == "COMPLETED", parent["state"]["message"]

    assert {(c["work_pool_name"], c["state_type"]) for c in stack.children(parent["id"])} == {
        ("opbench-cpu", "COMPLETED"),
        ("opbench-gpu", "COMPLETED"),
        (None, "COMPLETED"),  # The report.
    }
    tasks = {f"{op} on cpu" for op in ("abs", "log_", "clamp")}
    wait_until(lambda: tasks <= {task["name"] for task in stack.api("task_runs/filter")}, every_s=1)
    assert artifacts(stack, "progress").count(100) >= 3

    files, rows = stack.objects("store/results/"), pandas.DataFrame(stack.rows(parent["name"]))
    assert (len(files), len(rows), rows.case_id.nunique()) == (1, 120, 120)
    assert set(rows.tag) == {"long"}
    assert set(rows[rows.device == "cpu"].status) == {"ok"}
    assert set(rows[rows.device == "cuda"].status) in ({"skipped"}, {"ok"})

    [summary] = stack.objects(f"store/runs/{parent['name']}/summary.md").values()
    assert summary.decode() in artifacts(stack, "markdown")
    assert stack.shell("opbench report --format markdown") == summary.decode()


def test_a_wrong_parameter_fails_the_run_and_is_posted(stack, deploy, on_stack):
    deploy(QUICK, "wrong")
    parent = stack.run("--param baseline=2.10")
    assert parent["state_type"] == "FAILED"
    assert "unknown baseline '2.1'" in parent["state"]["message"]
    summary = on_stack("report", "--format=markdown", "--fail-on=failed", store="wrong", status=1)
    assert summary.startswith("# Action needed: the run failed")
    assert summary in artifacts(stack, "markdown")


def test_a_pool_without_a_worker_is_reported_and_nothing_stays_queued(stack, deploy, on_stack):
    deploy(QUICK + "pools.idle.devices = 'cpu'\npools.opbench-cpu.devices = 'cpu'", "idle")
    parent = stack.ended(stack.begin())
    assert parent["state_type"] == "COMPLETED"
    states = {c["work_pool_name"]: c["state_type"] for c in stack.children(parent["id"])}
    assert (states["idle"], states["opbench-cpu"]) == ("CANCELLED", "COMPLETED")
    summary = on_stack("report", store="idle")
    assert summary.startswith("Action needed: 2 missing, 2 new cases\n")
    assert "pool idle has no worker" in summary

    config = f"--config={stack.folder}/trial.toml"
    checks = json.loads(on_stack("doctor", config, "--format=json", store="idle", status=1))
    [failed] = [check for check in checks if check["status"] == "failed"]
    assert failed["remedy"].startswith("prefect worker start --pool idle ")
    assert {"store", "server", "events", "target current", "governor", "load", "noise"} < {
        check["check"] for check in checks
    }


def test_schedules_follow_the_config(stack, deploy, wait_until):
    def queued():
        wanted = {"flows": {"name": {"any_": ["opbench"]}}}
        runs = stack.api(
            "flow_runs/filter", **wanted, flow_runs={"state": {"name": {"any_": ["Scheduled"]}}}
        )
        times = [(run, datetime.fromisoformat(run["expected_start_time"])) for run in runs]
        tokyo = ZoneInfo("Asia/Tokyo")
        return {(r["parameters"]["schedule"], f"{t.astimezone(tokyo):%m-%d %H}") for r, t in times}

    yearly = "[schedules.{}]\ncron = '0 {} {} 1 *'\ntimezone = 'Asia/Tokyo'\n".format
    for _ in range(2):
        assert "one is next due at" in deploy(yearly("one", 3, 10) + yearly("two", 4, 11), "due")
    wait_until(lambda: queued() == {("one", "01-10 03"), ("two", "01-11 04")}, every_s=1)
    deploy(yearly("two", 5, 11), "due")
    wait_until(lambda: queued() == {("two", "01-11 05")}, every_s=1)
    deploy("", "due")
    wait_until(lambda: not queued(), every_s=1)


def test_the_watch_posts_a_night_that_never_ran(stack, deploy, on_stack):
    deploy("schedules.rare.cron = '0 0 * * *'", "watched")
    [(key, timetable)] = stack.objects("watched/schedules.json").items()
    since = dict.fromkeys(
        json.loads(timetable)["since"], str(datetime.now(UTC) - timedelta(days=2))
    )
    stack.s3.put_object(Bucket="opbench", Key=key, Body=json.dumps({"since": since}))
    watch = stack.ended(stack.begin("hourly"))
    assert watch["state_type"] == "FAILED" and "never started" in watch["state"]["message"]
    assert any("the schedule rare was due at" in text for text in artifacts(stack, "markdown"))
    assert on_stack("watch", f"--config={stack.folder}/trial.toml", store="watched") == ""


def test_a_failed_post_fails_the_run_and_the_watch_sends_it_later(stack, deploy, save_secret):
    with Webhook() as hook:
        save_secret("hook", f"{hook.url}/hunter2")
        deploy(QUICK + "post.hook = {kind = 'webhook', url = 'block:hook'}", "posted")
        hook.faults = [(404, "no /hunter2 here")]
        parent = stack.ended(stack.begin())
        assert parent["state_type"] == "FAILED"
        assert "not posted to hook: it answered 404 no (block:hook)" in parent["state"]["message"]
        assert stack.ended(stack.begin("hourly"))["state_type"] == "COMPLETED"
        assert [body["run_id"] for body in hook.bodies] == [parent["name"]]
    assert "hunter2" not in "".join(log.read_text() for log in stack.folder.glob("*.log"))
    assert list(stack.objects("posted/site/")) == ["posted/site/nightly/index.html"]


def test_a_local_run_takes_the_server_of_prefect_toml_and_plans_and_reports_once(stack, tmp_path):
    url, login = (stack.env[f"PREFECT_API_{name}"] for name in ("URL", "AUTH_STRING"))
    (tmp_path / "prefect.toml").write_text(f"api = {{url = '{url}', auth_string = '{login}'}}")
    (stack.folder / "local.toml").write_text(QUICK)
    rows, counts = counted_run(tmp_path, f"--config={stack.folder}/local.toml")
    assert counts == {"interpreters": 1, "plans": 1, "reports": 1, "prefect": True}
    wanted = {"name": {"any_": [rows[0]["run_id"]]}}
    [parent] = stack.api("flow_runs/filter", flow_runs=wanted)
    assert [run["state_type"] for run in (parent, *stack.children(parent["id"]))] == [
        "COMPLETED"
    ] * 3


def test_the_stack_listens_on_loopback_and_logs_no_secret(stack):
    connections = [c for process in stack.running().values() for c in process.net_connections()]
    assert {ip_address(c.laddr.ip).is_loopback for c in connections if c.status == "LISTEN"} == {
        True
    }
    logs = "".join(log.read_text() for log in stack.folder.glob("*.log"))
    deployments = str(stack.api("deployments/filter"))
    assert logs and stack.env["AWS_SECRET_ACCESS_KEY"] not in logs + deployments
    assert stack.env["PREFECT_API_AUTH_STRING"].partition(":")[2] not in logs + deployments
    assert httpx.post(f"{stack.env['PREFECT_API_URL']}/deployments/filter").status_code == 401
    assert {(stack.folder / f).stat().st_mode & 0o077 for f in ("env", "services.json")} == {0}


def test_only_the_parents_worker_can_write_a_plan(stack):
    processes = stack.running()
    for pool in "opbench-cpu", "opbench-gpu":
        env = processes[pool].environ()
        assert stack.env["AWS_SECRET_ACCESS_KEY"] not in env.values()
        with pytest.raises(ClientError, match="AccessDenied"):
            client(env).put_object(Bucket="opbench", Key="store/runs/a/plan.json", Body=b"")
    assert processes["opbench"].environ()["AWS_ACCESS_KEY_ID"] == stack.env["AWS_ACCESS_KEY_ID"]
