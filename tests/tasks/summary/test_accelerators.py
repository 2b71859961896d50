"""Kernels, launches, the limit and the CPU's times, in the summary, the posts and `history`."""

import csv
import email.policy
import json
import re

import pytest
from matplotlib.image import imread

from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.compare.ranked import Ranked
from opbench_tasks.compare.ranking import Ranking
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.outputs.post.github import GitHubSender
from opbench_tasks.outputs.post.mail import MailSender
from opbench_tasks.outputs.post.sender import News
from opbench_tasks.outputs.post.slack import SlackSender
from opbench_tasks.outputs.post.webhook import WebhookSender
from opbench_tasks.settings.destinations import GitHub, Mail, Slack, Webhook
from opbench_tasks.summary.devices import find_crossovers
from opbench_tasks.summary.ranking import summarise_ranking
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.summary.times import change_cells, change_in_words, time_in_words, times_of

SMALL = "kernel 1.10 µs, launch 13.1 µs"  # Of add_small_cuda, in the second invented night.
LARGE = "kernel 66.0 µs, launch 11.0 µs"


def rows(report, title):
    [section] = [own for own in summarise(report).sections if own.title.startswith(title)]
    return section.rows


def on_both_devices(inputs, cpu_us, **params):
    """Return a case's two results. On the GPU it takes 7 µs, launch included."""
    common = {"op": "f", "direction": "forward", "mode": "eager", "file": "f.py", "threads": 1}
    times = {"cpu": {"median_us": cpu_us}, "cuda": {"median_us": 3, "launch_us": 4}}
    texts = {name: str(value) for name, value in params.items()}  # As they are stored.
    return [
        common
        | {"case_name": f"f_{device}", "device": device, "pool": device, "timer": "graph"}
        | {"params": texts | {"device": device}, "inputs": inputs, **own}
        for device, own in times.items()
    ]


@pytest.mark.parametrize(
    ("device", "timer", "launch_us", "words", "total_us"),
    [
        ("cpu", "host", None, "20.0 µs", 20),
        ("cuda", "graph", 8, "kernel 20.0 µs, launch 8.00 µs", 28),
        ("npu", "events", 8, "kernel 20.0 µs, launch 8.00 µs", 28),
        ("cuda", "launch", 21, "launch 20.0 µs, no kernel", 20),
        ("cuda", "synchronize", 8, "kernel with launch 20.0 µs, launch 8.00 µs", 20),
        ("cuda", None, None, "kernel with launch 20.0 µs", 20),
    ],
)
def test_each_timer_names_its_time(device, timer, launch_us, words, total_us):
    times = times_of({"device": device, "timer": timer, "median_us": 20, "launch_us": launch_us})
    assert (str(times), times.total_us) == (words, total_us)


def test_a_time_that_rounds_up_keeps_three_digits():
    assert [*map(time_in_words, (9.996, 999.6, 0.09996))] == ["10.0 µs", "1,000 µs", "0.100 µs"]


@pytest.mark.parametrize(
    ("cpu_us", "words"),
    [
        ((5, 5, 5, 5), "in no case, timed from 10 to 1,000 elements"),
        ((5, 50, 50, 50), "from 100 elements, and loses at 10"),
        ((50, 50, 5, 50), "from 1,000 elements, and loses at 100"),
        ((5, 50, 50, 5), "in 2 of 4 cases, and loses at the largest size"),
        ((50, 50, 50, 50), "in every case, timed from 10 to 1,000 elements"),
    ],
)
def test_the_gpu_wins_from_the_size_after_its_largest_loss(cpu_us, words):
    results = [
        row
        for number, size in enumerate((10, 100, 100, 1000))
        for row in on_both_devices(f"float32[{size}];int64[2]", cpu_us[number], n=number)
    ]
    [group] = find_crossovers(results)
    assert (len(group.pairs), group.in_words) == (4, words)


def test_a_mask_or_an_index_does_not_put_two_dtypes_in_one_group():
    results = [
        *on_both_devices("bool[99];2*float32[99]", 5),
        *on_both_devices("bool[99];2*bfloat16[99]", 50, n=2),
        *on_both_devices("bool[99];2*int32[99]", 7.01, dtype="torch.int32"),
    ]
    assert [(g.title, g.pairs[0].in_words, g.in_words) for g in find_crossovers(results)] == [
        ("f forward, bfloat16", "7.1× faster", "in every case, timed only at 99 elements"),
        ("f forward, float32", "1.40× slower", "in no case, timed only at 99 elements"),
        ("f forward, int32", "about as fast", "in every case, timed only at 99 elements"),
    ]


def test_formats_that_only_the_config_names_have_a_group_each():
    results = [row for d in ("fp8", "nf4") for row in on_both_devices("float32[9]", 5, dtype=d)]
    assert [g.title for g in find_crossovers(results)] == ["f forward, fp8", "f forward, nf4"]


def test_built_in_cases_with_complex_inputs_are_not_grouped_with_real_ones():
    results = [
        *on_both_devices("float32[9]", 5),
        *on_both_devices("complex64[9]", 5, n=2),
        *on_both_devices("2*complex128[9]", 5, dtype="torch.float64"),
    ]
    groups = find_crossovers([row | {"file": "opbench_suite/f.py"} for row in results])
    assert [g.title.split(", ")[1] for g in groups] == ["complex128", "complex64", "float32"]


@pytest.mark.parametrize("on_the_gpu", ["float32[9999]", "float16[99]"])
def test_a_case_that_does_other_work_on_the_gpu_has_no_pair(on_the_gpu):
    cpu, gpu = on_both_devices("float32[99]", 50)
    assert find_crossovers([cpu, gpu | {"inputs": on_the_gpu}]) == []


def test_a_first_night_shows_both_times_the_share_and_the_cpus_time(gpu_nights):
    first = gpu_nights.reports[0]
    assert rows(first, "New")[5:7] == [
        ["add_small_cuda", "forward", "kernel 1.00 µs, launch 7.93 µs", "0.027%"],
        ["add_small_cuda", "backward", "launch 53.4 µs, no kernel", ""],
    ]
    wins = "from 4,194,304 elements, and loses at 65,536"
    assert [(row[0], row[2], row[4], row[6]) for row in rows(first, "CPU and GPU")[:3]] == [
        ("add_small", "2.11 µs", "4.2× slower", wins),
        ("add_medium", "9.00 µs", "1.11× slower", wins),
        ("add_large", "4,321 µs", "72.0× faster", wins),
    ]
    hidden = next(finding for finding in first.findings if finding.launch_us == 44)
    assert hidden.bound == "autograd"
    assert rows(first, "Kernels farthest")[1] == [
        *(hidden.case_name, "backward", "kernel 14.0 µs, launch 44.0 µs"),
        *("899 GB/s", "32%", "2,800 GB/s", "warm"),
    ]


def test_an_alert_names_the_slower_launch_and_the_slower_kernel_in_each_post(
    gpu_nights, monkeypatch
):
    report = gpu_nights.reports[1]
    news = News(report, report.alerts)
    [slack] = SlackSender(Slack(kind="slack", url="env:URL"), str).messages(news)
    [webhook] = WebhookSender(Webhook(kind="webhook", url="env:URL"), str).messages(news)
    monkeypatch.setattr(GitHubSender, "_issues", lambda *_: [])
    _, issue = GitHubSender(GitHub(kind="github", repository="a/b"), str).messages(news)
    by_mail = Mail(kind="email", host="localhost", sender="a@b.org", to=["c@d.org"])
    [sent] = MailSender(by_mail, str).messages(news)
    mail = email.message_from_string(sent.body, policy=email.policy.default)
    posted = [json.dumps(slack.body, ensure_ascii=False), webhook.body["markdown"]]
    posted += [mail.get_body(kind).get_content() for kind in ("plain", "html")]
    assert all("The limit is the best rate" in text for text in posted)
    for text in as_text(summarise(report)), *posted, issue.body["body"]:
        assert re.search(rf"2.32 µs.*{SMALL}.*6.1× slower.*from 4,194,304 elements", text)
        assert "kernel 1.10 µs before, 1.10 µs after, +0.0% " in text
        assert "launch 8.72 µs before, 13.1 µs after, +50% " in text
        assert "kernel 55.0 µs before, 66.0 µs after, +20" in text
        assert "the kernel reaches 27% of the limit" in text
        assert SMALL in text and LARGE in text
        assert "60.0 µs" not in text and "11.9 µs" not in text  # The comparison's own times.
    small, large = webhook.body["new_alerts"][0]["cases"]
    assert [large["kernel_us"], large["candidate_us"]] == pytest.approx([66, 60], rel=1e-3)
    assert small["launch_us"] == pytest.approx(7.93 * 1.5 * 1.1)


def test_other_times_on_the_cpu_do_not_edit_an_issue(gpu_nights, monkeypatch):
    report, sender = (
        gpu_nights.reports[1],
        GitHubSender(GitHub(kind="github", repository="a/b"), str),
    )
    monkeypatch.setattr(GitHubSender, "_listed", lambda *_: [])
    _, created = sender.messages(News(report, report.alerts))
    issue = {"number": 1, "state": "open", "body": created.body["body"]}
    assert issue["body"].count("2.32 µs") == 1
    issue["body"] = issue["body"].replace("2.32 µs", "2.50 µs")
    monkeypatch.setattr(GitHubSender, "_listed", lambda *_: [issue])
    assert not [*sender.messages(News(report, report.alerts))]


@pytest.mark.parametrize(
    ("timer", "name"), [("graph", "kernel"), ("synchronize", "kernel with launch")]
)
def test_a_comparison_names_its_time_by_its_timer(timer, name):
    case = Case("a", "a", "a", "cuda", "forward", "short", {}, "f.py", "a")
    trial = Trial(case, Rules(), 1)
    samples_us = [[10.0] * 3, [10.1] * 3]
    side = Measurement(status=Status.OK, samples_us=samples_us, timer=timer)
    trial.add("wave", side, side)
    assert change_cells(vars(trial.result))[1].startswith(f"{name} 10.")
    assert change_in_words(trial.result).startswith(f"{name} 10.")


def test_the_reports_rows_have_both_times(gpu_nights, opbench):
    printed = opbench("report", f"--store={gpu_nights.folder}", "--format=csv").stdout
    found = {row["case_id"]: row for row in csv.DictReader(printed.splitlines())}
    small, view = found["add_small-forward-cuda"], found["add_small-backward-cuda"]
    assert (small["kernel_us"], small["metric"]) == ("1.1", "launch")
    assert (view["kernel_us"], view["launch_us"]) == ("", view["median_us"])


def test_history_shows_both_times_and_the_other_device(gpu_nights, opbench, tmp_path):
    store = f"--store={gpu_nights.folder}"
    text = opbench("history", "add_small_cuda", "--direction=forward", store).stdout
    assert re.search(r"kernel level\n.*launch time\n13.1 µs ┤", text, re.DOTALL)
    assert re.search(r"kernel 1.00 µs, launch 7.93 µs .* 0.027%", text)
    assert re.search("The limit is the best rate .* were timed with a warm L2 cache", text)
    beside = rf"add_small +forward +2.32 µs +{SMALL} +6.1× slower .* from 4,194,304 elements"
    for name in "add_small_cuda", "add_small_cpu", "add":
        assert len(re.findall(beside, opbench("history", name, store).stdout)) == 1
    overview = opbench("history", "add", store).stdout
    assert re.search(rf"add_large_cuda forward +{LARGE} .* 27% +kernel ▁▲  launch ", overview)
    assert "launch 58.7 µs, no kernel" in overview
    printed = opbench("history", "add_large_cuda", store, "--png=a.png", "--format=json").stdout
    first, _ = json.loads(printed)
    assert (first["kernel_us"], first["launch_us"], first["timer"]) == (50, 10, "graph")
    assert imread(tmp_path / "a.png").shape[0] == 2 * 360  # The launch has a panel of its own.


def test_a_diff_of_two_nights_has_the_summarys_times(gpu_nights, opbench):
    text = opbench("diff", "2026-03-01", "2026-03-02", f"--store={gpu_nights.folder}").stdout
    assert re.search(rf"kernel 1.10 µs, launch 8.72 µs +{SMALL} +kernel \+0.0%, launch \+50%", text)
    assert re.search(r"add_small_cpu +forward +2.32 µs +2.32 µs ", text)


def test_a_diff_of_a_cpu_and_a_gpu_includes_the_launch(gpu_nights, opbench):
    words = "diff", "opbench-cpu", "opbench-gpu", f"--store={gpu_nights.folder}"
    text = opbench(*words).stdout
    assert re.search(rf"2.32 µs +{SMALL} +\+511%, launch included", text.partition(": faster")[0])
    found = {row["case_id"]: row for row in json.loads(opbench(*words, "--format=json").stdout)}
    assert found["add_small-forward-cuda"]["ratio"] == pytest.approx((1 + 7.93 * 1.5) / 2.11)
    assert found["add_small-forward-cuda"]["timer"] == "graph"


def test_a_ranking_names_its_times():
    labels = {"case_id": "f", "case_name": "f", "op": "f", "direction": "forward", "params": {}}
    labels |= {"device": "cuda", "variant": "f", "reference": "f", "verdict": Verdict.REFERENCE}
    row = Ranked(**labels, time_us=20, timer="graph")
    text = as_text(summarise_ranking(Ranking([row], "2", "x", [], interrupted=False)))
    assert text.startswith("f takes 20.0 µs (kernel)") and "  kernel 20.0 µs" in text


def test_a_case_has_one_time_whatever_its_comparison_measured(track, opbench):
    track.night({"slow": 100, "fast": 100, "flat": 100}, noise=0)
    report = track.night({"slow": 200, "fast": 50, "flat": 100}, noise=0, median_us=299)
    assert "  150 µs before, 299 µs after, +100%" in as_text(summarise(report))
    assert rows(report, "Faster")[0][2:] == ["598 µs", "299 µs", "-50%"]
    assert rows(report, "Same")[0][2:] == ["299 µs", "299 µs", "+0.0%"]
    assert f"{report.plan.run_id}  299 µs" in opbench("history", "slow", "--store=.").stdout


@pytest.mark.slow
def test_the_night_that_an_h100_has_timed(h100_nights, opbench):
    first, second = h100_nights.reports
    kernel = rows(first, "Kernels farthest")[0]
    assert kernel[2].startswith("kernel 14.3 µs, launch 5") and kernel[4] == "32%"
    [add] = [row for row in rows(first, "CPU and GPU") if row[5] == "add forward, float32"]
    assert add[6] == "from 33,792 elements, and loses at 16,384"
    for row in rows(first, "New: times across sizes"):
        assert all("launch" in cell for cell in row[3:] if cell) == ("gpu" in row[1])
    assert "launch 53.4 µs, no kernel (small)" in as_text(summarise(first))
    text = as_text(summarise(second))
    assert text.startswith("Action needed: 2 new alerts")
    assert "1.00 µs after, +0.0% (" in text and "launch 7.93 µs before, 11.9 µs after" in text
    assert re.search(r"kernel 7.\d\d µs before, 9.\d\d µs after, \+20\S* .*; launch 6.", text)
    history = opbench("history", "add_small_cuda", f"--store={h100_nights.folder}").stdout
    assert "kernel 1.00 µs, launch 7.93 µs" in history and "launch 53.4 µs, no kernel" in history
    assert re.search(r"2.11 µs +kernel 1.00 µs, launch 11.9 µs +6.1× slower", history)
