"""Kernels, launches, the limit and the CPU's times, in the summary, the posts and `history`."""

import csv
import json
import re

import pytest
from matplotlib.image import imread

from opbench_tasks.outputs.post.github import GitHubSender
from opbench_tasks.outputs.post.sender import News
from opbench_tasks.outputs.post.slack import SlackSender
from opbench_tasks.outputs.post.webhook import WebhookSender
from opbench_tasks.settings.destinations import GitHub, Slack, Webhook
from opbench_tasks.summary.devices import find_crossovers
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.summary.times import time_in_words, times_of

SMALL = "kernel 1.10 µs, launch 13.1 µs"  # Of add_small_cuda, in the second invented night.
LARGE = "kernel 66.0 µs, launch 11.0 µs"


def rows(report, title):
    [section] = [own for own in summarise(report).sections if own.title.startswith(title)]
    return section.rows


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
        ((5, 5, 5, 5), "in no case, up to 1,000 elements"),
        ((5, 50, 50, 50), "from 100 elements"),
        ((50, 50, 5, 50), "from 1,000 elements"),
        ((5, 50, 50, 5), "in 2 of 4 cases, and from no size onward"),
        ((50, 50, 50, 50), "in every case, from 10 elements"),
    ],
)
def test_the_gpu_wins_from_the_size_after_its_largest_loss(cpu_us, words):
    common = {"op": "f", "direction": "forward", "mode": "eager", "file": "f.py", "threads": 1}
    results = [
        common
        | {"case_name": f"f_{device}", "device": device, "pool": device, "timer": "graph"}
        | {"params": {"n": number, "device": device}, "inputs": f"float32[{size}];int64[2]"}
        | times
        for number, size in enumerate((10, 100, 100, 1000))
        for device, times in [
            ("cpu", {"median_us": cpu_us[number]}),
            ("cuda", {"median_us": 3, "launch_us": 4}),
        ]
    ]
    [group] = find_crossovers(results)
    assert (len(group.pairs), group.in_words) == (4, words)


def test_a_first_night_shows_both_times_the_share_and_the_cpus_time(gpu_nights):
    first = gpu_nights.reports[0]
    assert rows(first, "New")[5:7] == [
        ["add_small_cuda", "forward", "kernel 1.00 µs, launch 7.93 µs", "0.027%"],
        ["add_small_cuda", "backward", "launch 53.4 µs, no kernel", ""],
    ]
    assert [(row[0], row[2], row[4], row[6]) for row in rows(first, "CPU and GPU")[:3]] == [
        ("add_small", "2.11 µs", "4.2× slower", "from 4,194,304 elements"),
        ("add_medium", "9.00 µs", "1.11× slower", "from 4,194,304 elements"),
        ("add_large", "4,321 µs", "72.0× faster", "from 4,194,304 elements"),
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
    posted = json.dumps(slack.body, ensure_ascii=False), webhook.body["markdown"]
    for text in as_text(summarise(report)), *posted, issue.body["body"]:
        assert "kernel 1.10 µs before, 1.10 µs after, +0.0% " in text
        assert "launch 8.72 µs before, 13.1 µs after, +50% " in text
        assert "kernel 55.0 µs before, 66.0 µs after, +20" in text
        assert "the kernel reaches 27% of the limit" in text
        assert SMALL in text and LARGE in text
        assert "60.0 µs" not in text and "11.9 µs" not in text  # The comparison's own times.
    small, large = webhook.body["new_alerts"][0]["cases"]
    assert [large["kernel_us"], large["candidate_us"]] == pytest.approx([66, 60], rel=1e-3)
    assert small["launch_us"] == pytest.approx(7.93 * 1.5 * 1.1)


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
    assert add[6] == "from 65,536 elements"
    for row in rows(first, "New: times across sizes"):
        assert all("launch" in cell for cell in row[3:] if cell) == ("gpu" in row[1])
    text = as_text(summarise(second))
    assert text.startswith("Action needed: 2 new alerts")
    assert "1.00 µs after, +0.0% (" in text and "launch 7.93 µs before, 11.9 µs after" in text
    assert re.search(r"kernel 7.\d\d µs before, 9.\d\d µs after, \+20\S* .*; launch 6.", text)
    history = opbench("history", "add_small_cuda", f"--store={h100_nights.folder}").stdout
    assert "kernel 1.00 µs, launch 7.93 µs" in history and "launch 53.4 µs, no kernel" in history
    assert re.search(r"2.11 µs +kernel 1.00 µs, launch 11.9 µs +6.1× slower", history)
