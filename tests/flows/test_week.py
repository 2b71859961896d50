"""Seven nights of an owner who follows the manual, and what each morning's summary says.

The quick form plants a slowdown of 50% in work that takes a set time, and upgrades torch 1.10 to
opbench's own. With --whole-week it plants 6% in real work, beside a slice of the built-in suite,
and installs each night's build of torch 2.13.0, then 2.14.1. Pass -s to read the summaries.
"""

import json
import site
import sys
import time
from pathlib import Path

import pytest

from infra.package_index import Index
from infra.trial_stack import trial_stack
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
    if not {whole}:
        end = time.perf_counter() + passes * 5e-6
        while time.perf_counter() < end:
            pass
    for _ in range(passes * {whole}):
        x.sigmoid()
    return x.sigmoid()

def smooth(x):
    return work(x, {passes})

def shrink(x):
    return ctypes.string_at(0) if {crashes} else work(x, 49)
"""
COMMON = """
target = "nightly"
pools.opbench-cpu.devices = "cpu"
device = "cpu"
post.team = { kind = "webhook", url = "env:HOOK" }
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
timing.processes = 2
explain.budget_minutes = 0
compare.threshold_percent = 10
pools.opbench-cpu.shards = 1
targets.nightly.requirements = "my-ops"
targets.nightly.index = "index"
targets.nightly.python = "{python}"
"""


class Week:
    def __init__(self, stack, hook, whole, old_python):
        self.stack, self.hook, self.whole, self.old_python = stack, hook, whole, old_python
        self.index, self.version, self.upgraded = Index(stack.folder / "index"), 0, False

    def deploy(self):
        torch = "2.14.1" if self.upgraded else "2.13.0"
        python = sys.executable if self.upgraded else self.old_python
        self.stack.deploy(COMMON + (WHOLE if self.whole else QUICK).format(**locals()))

    def begin(self, slow=False, crashes=False):
        """A night of a new build. The quick form's package brings a torch that is there already."""
        self.version += 1
        passes = 49 if not slow else 52 if self.whole else 74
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
        print(
            f"\nNight {self.version}, {time.monotonic() - self.started:.0f} s\n{post['markdown']}"
        )
        assert len(post["markdown"].splitlines()) < 90
        return post

    def night(self, **build):
        return self.morning(self.begin(**build))

    def ask(self, command):
        return json.loads(self.stack.shell(f"opbench {command} --format json"))


@pytest.fixture
def week(request, s3_program, old_torch, tmp_path, write_benchmark, monkeypatch):
    s3_program("minio")
    with Webhook() as hook:
        monkeypatch.setenv("HOOK", hook.url)
        with trial_stack(tmp_path, "minio") as stack:
            stack.kill("opbench-gpu")
            stack.start_twin("opbench-cpu", "second")
            write_benchmark(tmp_path / "mine_test.py", SUITE)
            yield Week(stack, hook, request.config.getoption("--whole-week"), old_torch)


def own(alerts):
    """Those of the user's file, as kind and operators. A new torch may bring real ones too."""
    found = [(alert["kind"], {case["op"] for case in alert["cases"]}) for alert in alerts]
    return [(kind, ops) for kind, ops in found if ops & {"smooth", "shrink"}]


def test_a_week_of_nights(week, wait_until):
    stack = week.stack
    week.deploy()
    first = week.night()
    cases = first["verdicts"]["new"]
    assert first["headline"] == f"Nothing new to act on: {cases} new cases"

    assert week.night()["headline"] == f"All clear: no new alert among {cases} compared"

    slowed = week.night(slow=True)
    assert slowed["headline"] == "Action needed: 1 new alert"
    [alert] = slowed["new_alerts"]
    assert own([alert]) == [("slower", {"smooth"})]
    assert alert["last_good"].endswith("my-ops 2") and alert["first_bad"].endswith("my-ops 3")
    assert alert["cases"][0]["ratio"] == pytest.approx(1.06 if week.whole else 1.5, rel=0.05)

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
    survived = week.morning(begun)
    assert "CRASHED" in [shard["state_type"] for shard in stack.children(begun)]
    standing = f"no new alert among {cases} compared, 1 alert still open"
    assert survived["headline"] == f"Worth a look: 1 shard restart, {standing}"
    assert "its worker is gone" in survived["markdown"]
    assert stack.shell("opbench report --format markdown") == survived["markdown"]

    week.upgraded = True
    week.deploy()
    upgraded = week.night(slow=True)
    assert not own(upgraded["new_alerts"]) and not upgraded["fixed_alerts"]
    assert f"still open: {alert['alert_id']}" in upgraded["markdown"]

    mended = week.night(crashes=True)
    assert [fixed["alert_id"] for fixed in mended["fixed_alerts"]] == [alert["alert_id"]]
    assert own(mended["new_alerts"]) == [("failing", {"shrink"})] and mended["new_alert_count"] == 1
    assert "Segmentation fault" in mended["new_alerts"][0]["title"]

    everything = "query 'select run_id, case_id, status, median_us from results order by all'"
    before = week.ask(everything)
    assert stack.run(deployment="opbench-compact/scheduled")["state_type"] == "COMPLETED"
    assert len(stack.objects("store/results/")) == len({row["run_id"][:6] for row in before})
    assert week.ask(everything) == before
    last = week.night(crashes=True)
    assert last["headline"].startswith("Nothing new to act on: 1 still failing")

    rows = [(row["run_id"], row["case_id"]) for row in week.ask(everything)]
    assert len(rows) == len(set(rows)) == 7 * sum(first["verdicts"].values())  # Skipped ones too.
    assert len(week.hook.bodies) == 7
