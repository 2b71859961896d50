"""The deployed pipeline, on the stack that `make up` starts, with SeaweedFS."""

import json
from datetime import datetime
from ipaddress import ip_address
from zoneinfo import ZoneInfo

import pandas
import pytest

from infra.trial_stack import trial_stack
from tests.stand_ins import Webhook

SLEEPY = """
class Sleepy(op_bench.TorchBenchmarkBase):
    def init(self):
        pass
    def forward(self):
        time.sleep(int(os.environ["SLEEP"]) / 1e3)

op_bench.generate_pt_test(ONE, Sleepy)
"""


@pytest.fixture(scope="module")
def stack(s3_program, tmp_path_factory, alive):
    s3_program("seaweedfs")
    with trial_stack(tmp_path_factory.mktemp("stack"), "seaweedfs") as stack:
        pids = [process.pid for process in stack.running().values()]
        yield stack
    assert not any(map(alive, pids))


@pytest.fixture
def redeployed(stack):
    yield
    stack.shell("opbench deploy")


def artifacts(stack, kind):
    return [a["data"] for a in stack.api("artifacts/filter", artifacts={"type": {"any_": [kind]}})]


def test_a_deployed_run_fans_out_stores_and_publishes(stack, wait_until):
    assert "opbench/full runs on the pool opbench" in stack.shell("opbench deploy")  # Once more.
    parent = stack.run("--param tag=long --param operators=abs,log_,clamp")
    assert parent["state_type"] == "COMPLETED", parent["state"]["message"]

    assert {(c["work_pool_name"], c["state_type"]) for c in stack.children(parent["id"])} == {
        ("opbench-cpu", "COMPLETED"),
        ("opbench-gpu", "COMPLETED"),
        (None, "COMPLETED"),  # The report.
    }
    tasks = {f"{op} on cpu" for op in ("abs", "log_", "clamp")}
    wait_until(lambda: tasks <= {task["name"] for task in stack.api("task_runs/filter")})
    assert artifacts(stack, "progress").count(100) >= 3

    files, rows = stack.objects("store/results/"), pandas.DataFrame(stack.rows(parent["name"]))
    assert (len(files), len(rows), rows.case_id.nunique()) == (6, 120, 120)
    assert set(rows.tag) == {"long"}
    assert set(rows[rows.device == "cpu"].status) == {"ok"}
    assert set(rows[rows.device == "cuda"].status) in ({"skipped"}, {"ok"})

    [summary] = stack.objects(f"store/runs/{parent['name']}/summary.md").values()
    assert summary.decode() in artifacts(stack, "markdown")
    assert stack.shell("opbench report --format markdown") == summary.decode()


def test_a_wrong_parameter_fails_the_run_and_is_posted(stack):
    parent = stack.run("--param baseline=2.10")
    assert parent["state_type"] == "FAILED"
    assert "unknown baseline '2.1'" in parent["state"]["message"]
    summary = stack.shell("opbench report --format markdown --fail-on failed", status=1)
    assert summary.startswith("# Action needed: the run failed")
    assert summary in artifacts(stack, "markdown")


def test_a_pool_without_a_worker_is_reported_and_nothing_stays_queued(stack, redeployed):
    stack.deploy("pools.idle.devices = 'cpu'\npools.opbench-cpu.devices = 'cpu'", "idle")
    parent = stack.run("--param operators=abs --param device=cpu")
    assert parent["state_type"] == "COMPLETED"
    states = {c["work_pool_name"]: c["state_type"] for c in stack.children(parent["id"])}
    assert (states["idle"], states["opbench-cpu"]) == ("CANCELLED", "COMPLETED")
    summary = stack.shell("opbench report --store s3://opbench/idle")
    assert summary.startswith("Action needed: 2 missing, 2 new cases\n")
    assert "pool idle has no worker" in summary

    checks = json.loads(stack.shell("opbench doctor --config trial.toml --format json", status=1))
    [failed] = [check for check in checks if check["status"] == "failed"]
    assert failed["remedy"].startswith("prefect worker start --pool idle ")
    assert {"store", "server", "target current", "governor", "load", "noise"} < {
        check["check"] for check in checks
    }


def test_schedules_follow_the_config(stack, redeployed, wait_until):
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
        assert "one is next due at" in stack.deploy(yearly("one", 3, 10) + yearly("two", 4, 11))
    wait_until(lambda: queued() == {("one", "01-10 03"), ("two", "01-11 04")})
    stack.deploy(yearly("two", 5, 11))
    wait_until(lambda: queued() == {("two", "01-11 05")})
    stack.deploy("")
    wait_until(lambda: not queued())


def test_the_watch_posts_a_night_that_never_ran(stack, redeployed):
    stack.deploy("schedules.rare.cron = '0 0 * * *'", "watched")
    [(key, timetable)] = stack.objects("watched/schedules.json").items()
    since = dict.fromkeys(json.loads(timetable)["since"], "2020-01-01T00:00:00Z")
    stack.s3.put_object(Bucket="opbench", Key=key, Body=json.dumps({"since": since}))
    watch = stack.run("", "opbench-watch/hourly")
    assert watch["state_type"] == "FAILED" and "never started" in watch["state"]["message"]
    assert any("the schedule rare was due at" in text for text in artifacts(stack, "markdown"))
    assert stack.shell("opbench watch --config trial.toml --store s3://opbench/watched") == ""


def test_a_failed_post_fails_the_run_and_the_watch_sends_it_later(stack, redeployed):
    with Webhook() as hook:
        block = f"Secret(value='{hook.url}/hunter2').save('hook')"
        stack.shell(f'python -c "from prefect.blocks.system import Secret; {block}"')
        stack.deploy("post.hook = {kind = 'webhook', url = 'block:hook'}", "posted")
        hook.faults = [(404, "no /hunter2 here")]
        parent = stack.run("--param operators=abs,exp --param device=cpu")
        assert parent["state_type"] == "FAILED"
        assert "not posted to hook: it answered 404 no (block:hook)" in parent["state"]["message"]
        assert stack.run("", "opbench-watch/hourly")["state_type"] == "COMPLETED"
        assert [body["run_id"] for body in hook.bodies] == [parent["name"]]
    assert "hunter2" not in "".join(log.read_text() for log in stack.folder.glob("*.log"))
    assert list(stack.objects("posted/site/")) == ["posted/site/nightly/index.html"]

    assert stack.run("", "opbench-compact/scheduled")["state_type"] == "COMPLETED"
    assert len(stack.objects("posted/results/")) == 1


def test_a_night_starts_the_bisection_of_its_alert(
    stack, redeployed, write_benchmark, alerts_shown
):
    suite = write_benchmark(stack.folder / "sleepy.py", SLEEPY)
    targets = "".join(f"targets.{name}.env.SLEEP = {n}\n" for name, n in {"a": 1, "b": 3}.items())
    quick = "timing.processes = 2\nexplain.budget_minutes = 0\nbisect.budget_minutes = 5\n"
    stack.deploy(f"suite = '{suite}'\n{quick}{targets}", "bisected")
    for target in "ab":
        assert stack.run(f"--param target={target}")["state_type"] == "COMPLETED"
    wanted = {"flows": {"name": {"any_": ["opbench-bisect"]}}}
    [started] = stack.api("flow_runs/filter", **wanted)
    ended = stack.ended(started["id"])
    assert (ended["state_type"], ended["work_pool_name"]) == ("COMPLETED", "opbench-cpu")
    [alert] = json.loads(stack.shell("opbench alerts --store s3://opbench/bisected --format json"))
    assert [answer["first_bad"] for answer in alert["bisection"]] == [alert["first_bad"]]
    [page] = stack.objects("bisected/site/").values()
    assert "Bisected. The first bad build" in alerts_shown(page.decode())


def test_the_stack_listens_on_loopback_and_logs_no_secret(stack):
    connections = [c for process in stack.running().values() for c in process.net_connections()]
    assert {ip_address(c.laddr.ip).is_loopback for c in connections if c.status == "LISTEN"} == {
        True
    }
    logs = "".join(log.read_text() for log in stack.folder.glob("*.log"))
    deployments = str(stack.api("deployments/filter"))
    assert logs and stack.env["AWS_SECRET_ACCESS_KEY"] not in logs + deployments
    assert {(stack.folder / f).stat().st_mode & 0o077 for f in ("env", "services.json")} == {0}
