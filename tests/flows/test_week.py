"""The nights of an owner who follows the manual, and what each morning's summary says.

Three nights prove the wiring. They plant a slowdown of 100% in work that takes a set time, and
upgrade torch 1.10 to opbench's own. With --whole-week there are seven, which plant 6% in real work
beside a slice of the built-in suite, and install each night's build of torch 2.13.0, then 2.14.1.
Pass -s to read the summaries.
"""

import json
import shlex
import site
import sys
import time
from pathlib import Path

import pytest

from infra.package_index import Index
from tests.stand_ins import Webhook

SUITE = """
import my_ops

class Mine(op_bench.TorchBenchmarkBase):
    def init(self, op_func):
        self.op_func, self.inputs = op_func, {"x": torch.rand(128, 128)}

    def forward(self, x):
        while os.path.exists(__file__ + ".hold"):
            open(__file__ + ".held", "w").close()
            time.sleep(0.1)
        return self.op_func(x)

ops = [{"op_name": name, "op_func": getattr(my_ops, name)} for name in ("smooth", "shrink")]
op_bench.generate_pt_tests_from_op_list(ops, ONE, Mine)
"""
PACKAGE = """
import ctypes, time

def work(x, passes):
    # The operator runs within the set time. After it, it would make the planted ratio less than 2.
    end = time.perf_counter() + (0 if {whole} else passes * 1e-5)
    for _ in range(passes * {whole}):
        x.sigmoid()
    result = x.sigmoid()
    while time.perf_counter() < end:
        pass
    return result

def smooth(x):
    return work(x, {passes})

def shrink(x):
    return ctypes.string_at(0) if {crashes} else work(x, 49)
"""
COMMON = """
target = "nightly"
pools.opbench-cpu.devices = "cpu"
device = "cpu"
post.team = { kind = "webhook", url = "block:team" }
targets.nightly.packages = "my-ops"
"""
WHOLE = """
suite = ["built-in", "mine_test.py"]
operators = "smooth,shrink,add,bmm,gelu,softmax,topk"
targets.nightly.requirements = ["torch=={torch}", "numpy", "my-ops"]
targets.nightly.extra_indexes = "index"
"""
QUICK = """
suite = "mine_test.py"
timing.processes = 1
bisect.budget_minutes = {bisect_minutes}
explain.budget_minutes = 0
compare.threshold_percent = 30
compare.installation_bias_percent = 5
pools.opbench-cpu.shards = 1
targets.nightly.requirements = "my-ops"
targets.nightly.index = "index"
targets.nightly.python = "{python}"
"""
EVERYTHING = "query 'select run_id, case_id, status, median_us from results order by all'"


class Week:
    def __init__(self, stack, deploy, on_stack, hook, whole, old_python):
        self._deploy, self._on_stack = deploy, on_stack
        self.stack, self.hook, self.whole, self.old_python = stack, hook, whole, old_python
        self.index, self.version, self.upgraded = Index(stack.folder / "index"), 0, False

    def deploy(self):
        torch = "2.14.1" if self.upgraded else "2.13.0"
        bisect_minutes = 0 if self.upgraded else 10
        python = sys.executable if self.upgraded else self.old_python
        self._deploy(COMMON + (WHOLE if self.whole else QUICK).format(**locals()), "week")

    def begin(self, slow=False, crashes=False):
        """A night of a new build. The quick form's package brings a torch that is there already."""
        self.version += 1
        passes = 49 if not slow else 52 if self.whole else 98
        source = PACKAGE.format(whole=self.whole, passes=passes, crashes=crashes)
        old = Path(self.old_python).parents[1] / "lib/python3.9/site-packages"
        lent = {"torch.pth": site.getsitepackages()[0] if self.upgraded else str(old)}
        self.index.add("my_ops", str(self.version), source, files=None if self.whole else lent)
        self.started = time.monotonic()
        return self.stack.begin()

    def morning(self, flow_run):
        ended = self.stack.ended(flow_run, timeout_s=1800)
        assert ended["state_type"] == "COMPLETED", ended["state"]["message"]
        [post] = [body for body in self.hook.bodies if body["run_id"] == ended["name"]]
        took_s = time.monotonic() - self.started
        self.show(f"\nNight {self.version}, {took_s:.0f} s\n{post['markdown']}")
        assert len(post["markdown"].splitlines()) < 90
        return post

    def night(self, **build):
        return self.morning(self.begin(**build))

    def ask(self, command):
        return json.loads(self._on_stack(*shlex.split(command), "--format=json", store="week"))

    def compact(self):
        before = self.ask(EVERYTHING)
        assert self.stack.ended(self.stack.begin("scheduled"))["state_type"] == "COMPLETED"
        assert len(self.stack.objects("week/results/")) == len({row["run_id"] for row in before})
        assert self.stack.objects("week/index/")
        assert self.ask(EVERYTHING) == before


@pytest.fixture
def week(request, stack, deploy, on_stack, save_secret, old_torch, write_benchmark, capfd):
    def show(text):
        if request.config.getoption("capture") == "no":
            with capfd.disabled():  # The commands' fixture captures even then.
                print(text)

    write_benchmark(stack.folder / "mine_test.py", SUITE)
    with Webhook() as hook:
        save_secret("team", hook.url)
        week = Week(
            stack, deploy, on_stack, hook, request.config.getoption("--whole-week"), old_torch
        )
        week.show = show
        yield week
    stack.kill("second")
    stack.heal()


def own(alerts):
    """Those of the user's file, as kind and operators. A new torch may bring real ones too."""
    found = [(alert["kind"], {case["op"] for case in alert["cases"]}) for alert in alerts]
    return [(kind, ops) for kind, ops in found if ops & {"smooth", "shrink"}]


def night_with_a_killed_worker(week, wait_until):
    stack = week.stack
    (hold := stack.folder / "mine_test.py.hold").touch()
    begun = week.begin(slow=True)
    wait_until((stack.folder / "mine_test.py.held").exists, timeout_s=600)
    [victim] = [
        name
        for name, worker in stack.running().items()
        if any("opbench-probe-" in str(p.cmdline()) for p in worker.children(recursive=True))
    ]
    stack.kill(victim)
    hold.unlink()
    return week.morning(begun)


def check_bisection(week, alerts_shown):
    stack = week.stack
    [started] = stack.api("flow_runs/filter", flows={"name": {"any_": ["opbench-bisect"]}})
    ended = stack.ended(started["id"])
    assert (ended["state_type"], ended["work_pool_name"]) == ("COMPLETED", "opbench-cpu")
    watches = {"flows": {"name": {"any_": ["opbench-watch"]}}, "sort": "EXPECTED_START_TIME_DESC"}
    asked = (run for run in stack.api("flow_runs/filter", **watches) if not run["auto_scheduled"])
    assert stack.ended(next(asked)["id"])["work_pool_name"] == "opbench"  # It records the answer.
    [alert] = week.ask("alerts")
    assert [answer["first_bad"] for answer in alert["bisection"]] == ["my_ops==2"]
    [page] = stack.objects("week/site/").values()
    assert "Bisected. The first bad build" in alerts_shown(page.decode())


def test_a_week_of_nights(week, wait_until, alerts_shown):
    stack = week.stack
    if week.whole:
        stack.start_twin("opbench-cpu", "second")
    week.deploy()
    first = week.night()
    cases = first["verdicts"]["new"]
    assert first["headline"] == f"Nothing new to act on: {cases} new cases"
    quiet = f"no new alert among {cases} compared"
    if week.whole:
        assert week.night()["headline"] == f"All clear: {quiet}"

    slowed = week.night(slow=True)
    assert slowed["headline"] == "Action needed: 1 new alert"
    [alert] = slowed["new_alerts"]
    assert own([alert]) == [("slower", {"smooth"})]
    assert alert["last_good"].endswith(f"my-ops {week.version - 1}")
    assert alert["first_bad"].endswith(f"my-ops {week.version}")
    assert alert["cases"][0]["ratio"] == pytest.approx(1.06 if week.whole else 2, rel=0.05)
    if week.whole:
        survived = night_with_a_killed_worker(week, wait_until)["headline"]
        assert survived == f"Worth a look: 1 shard restart, {quiet}, 1 alert still open"
    else:
        check_bisection(week, alerts_shown)

    week.upgraded = True
    week.deploy()
    if week.whole:
        upgraded = week.night(slow=True)
        assert not own(upgraded["new_alerts"]) and not upgraded["fixed_alerts"]
        assert f"still open: {alert['alert_id']}" in upgraded["markdown"]
    else:
        week.compact()

    mended = week.night(crashes=True)
    assert [fixed["alert_id"] for fixed in mended["fixed_alerts"]] == [alert["alert_id"]]
    assert own(mended["new_alerts"]) == [("failing", {"shrink"})] and mended["new_alert_count"] == 1
    assert "Segmentation fault" in mended["new_alerts"][0]["title"]
    if week.whole:
        week.compact()
        assert week.night(crashes=True)["headline"].startswith(
            "Nothing new to act on: 1 still fail"
        )

    rows = [(row["run_id"], row["case_id"]) for row in week.ask(EVERYTHING)]
    planned = sum(first["verdicts"].values())  # Skipped ones too.
    assert len(rows) == len(set(rows)) == week.version * planned
    assert len(week.hook.bodies) == week.version == (7 if week.whole else 3)
