"""What the page says of a case, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from opbench_flows.blocks import read_block
from opbench_tasks.pipeline.bisection import add_to_alert
from opbench_tasks.pipeline.finish import finish_run, record_failure
from opbench_tasks.pipeline.publish import publish
from opbench_tasks.report.assembly import read_report
from opbench_tasks.store.records import BisectAnswer, Shard


def row(page, name):
    return page.locator("#cases tbody tr", has=page.get_by_text(name, exact=True))


def test_a_case_under_an_earlier_alert_shows_how_far_it_is_from_its_last_good_build(nights, visit):
    about_half = re.compile(r"▲ \+(49|50|51)%")
    expect(row(visit(), "add:1")).to_contain_text(about_half)
    expect(row(visit(), "add:1")).to_contain_text("still slower")
    page = visit("#view=map&q=add:1")
    expect(page.locator("#map .moved")).to_contain_text(about_half)
    page.click("#map .moved")
    expect(page.locator("dialog")).to_contain_text("against its last good buildThis run: ")


def test_without_that_build_the_comparisons_since_tell_it(nights, track, visit):
    track.gone.add("5")
    for _ in range(2):
        publish(track.night(track.builds["8"] | {"add:1": 13}), read_block)
        expect(row(visit(), "add:1")).to_contain_text(re.compile(r"▲ \+(29|30|31)%"))


def test_a_noisy_night_under_an_alert_is_not_called_slower(nights, track, visit):
    publish(track.night(track.builds["8"] | {"add:1": 10}, noise=0.5), read_block)
    expect(row(visit(), "add:1")).to_contain_text("inconclusive, under an alert")


@pytest.mark.parametrize(
    ("before", "after", "mark"),
    [
        ({"outputs": "float32"}, {"outputs": "float16"}, "✕ another output"),
        ({"peak_bytes": 10**6}, {"peak_bytes": 10**7}, "✕ more memory"),
    ],
)
def test_a_side_effect_stays_marked_in_both_views(track, visit, before, after, mark):
    track.night({"a": 10}, facts=before)
    for _ in range(2):
        publish(track.night({"a": 10}, facts=after), read_block)
        expect(row(visit(), "a").locator(".verdict")).to_have_text(mark)
        expect(visit("#view=map").locator("#map .marked")).to_contain_text(mark)


def test_a_case_without_a_time_tonight_shows_none(track, visit):
    track.night({"lost": 11, "sick": 12, "well": 13})
    times = {"lost": 11, "sick": "error", "well": 13, "never": "skipped"}
    publish(track.night(times, lost=["lost"]), read_block)
    page = visit()
    for name, verdict in ("lost", "✕ missing"), ("sick", "✕ newly failing"):
        expect(row(page, name)).to_contain_text(verdict)
        expect(row(page, name)).not_to_contain_text("µs")
        expect(row(page, name).locator(".dot")).to_have_count(0)
    expect(row(page, "well")).to_contain_text("13.0 µs")
    expect(visit("#view=map").locator("#map .marked")).to_have_count(2)
    page.fill("#search", "skipped")
    expect(page.locator("#cases tbody td:first-child")).to_have_text(["never"])
    page.click("#cases >> text=never")
    expect(page.locator("dialog")).to_contain_text("it was skipped")


@pytest.mark.parametrize(
    ("words", "headline", "cards"),
    [
        (["accept", "--note=fine"], "Nothing new to act on: no new alert among 1 compared", []),
        (["mute", "--until=2999-01-01"], "1 alert muted", ["muted"]),
    ],
)
def test_a_decision_writes_the_page_again(track, opbench, visit, words, headline, cards):
    for time_us in 10, 15, 15:
        report = track.night({"a": time_us})
    publish(report, read_block)
    opbench("alerts", words[0], report.alerts[0].alert_id, words[1], "--store=.")
    page = visit()
    expect(page.locator("h1")).to_contain_text(headline.partition(": ")[2] or headline)
    expect(page.locator("h1")).not_to_contain_text("still open")
    expect(page.locator("#alerts .tag")).to_have_text(cards)
    expect(page.locator("#cases td.verdict")).to_have_text("still slower" if cards else "same")


def test_a_void_run_shows_no_time_and_only_the_alerts_that_stand(track, opbench, visit):
    for times in {"a": 10, "b": 10}, {"a": 15, "b": 10}, {"a": 15, "b": "error"}:
        report = track.night(times)
    publish(report, read_block)
    opbench("alerts", "void", report.plan.run_id, "--store=.")
    page = visit()
    expect(page.locator("h1")).to_have_text("Nothing new to act on: a void run, 1 alert still open")
    expect(page.locator("#alerts .tag")).to_have_text(["open"])
    expect(page.locator("#cases td.verdict")).to_have_text(["void", "void"])
    expect(page.locator("#cases tbody")).not_to_contain_text("µs")


def test_a_run_whose_planning_failed_keeps_the_history(nights, track, opbench, visit):
    plan = track.store.read_plan(track.night({}, finish=False)).model_copy(update={"shards": []})
    track.store.write_plan(plan)
    publish(record_failure(track.settings, plan, "no torch"), read_block)
    opbench("alerts", "mute", nights.alerts[0].alert_id, "--until=2999-01-01", "--store=.")
    page = visit()
    expect(page.locator("h1")).to_contain_text("the run failed")
    expect(page.locator("#alerts .tag")).to_have_text(["muted"])
    expect(row(page, "add:1")).to_contain_text("not in this run; last timed 2026-02-06")
    expect(page.locator("#cases tbody")).not_to_contain_text("µs")


def test_a_bisected_alert_names_its_build(nights, track, visit):
    unknown = dict.fromkeys(BisectAnswer.model_fields) | {"untested": {}, "commit_ranges": {}}
    found = {"verdict": "found", "start": "abc", "end": "def"} | nights.findings[0].labels()
    answer = BisectAnswer(**unknown | found)
    add_to_alert(track.store, nights.alerts[0].alert_id, [answer])
    publish(read_report(track.settings), read_block)
    expect(visit().locator("#alerts")).to_contain_text("Bisected. The first bad build is def")


def test_each_pool_has_its_own_row_and_family(track, visit):
    for gpu_us in 5, 6:
        run_id = track.night({"mm": 100}, finish=False)
        plan, [result] = track.store.read_plan(run_id), track.store.read_results(run_id)
        batch = plan.shards[0].batches[0].model_copy(update={"number": 1})
        shards = [*plan.shards, Shard(number=1, pool="gpus", batches=[batch])]
        track.store.write_plan(plan.model_copy(update={"shards": shards}))
        gpu = {"pool": "gpus", "testbed": "H100"}
        track.store.write_results(run_id, 1, [result | gpu | {"median_us": gpu_us}])
        why = "kernel time is slower (+20%), launch time is same (+0.1%)"
        slower = {"verdict": "slower", "ratio": 1.2, "ratio_low": 1.19, "ratio_high": 1.21}
        stored = track.store.read_shard_rows("comparisons", run_id)
        rows = [own | gpu | slower | {"reason": why} for own in stored]
        track.store.write_shard_rows("comparisons", run_id, 1, rows)
        report = finish_run(track.settings, run_id, {})
    publish(report, read_block)
    page = visit()
    expect(page.locator("#cases tbody tr")).to_contain_text(["gpus6.00 µs▲ +20.0%", "pool100 µs"])
    expect(page.locator(".tiles a")).to_contain_text(["f, gpus▲ +20.0%+19.0% to +21%", "f, pool"])
    page.click(".tiles a >> nth=0")
    expect(page.locator("#cases tbody tr")).to_have_count(1)
    page.click("#cases td a")
    expect(page.locator("dialog")).to_contain_text("H100 · 1 thread▲ +20.0% slower")
    expect(page.locator("dialog")).to_contain_text(why)


def test_the_chart_has_levels_and_a_seam_with_times_a_click_away(track, visit):
    for time_us, method in (100, "4"), (100, "4"), (40, "5"):
        report = track.night({"a": 100}, median_us=time_us, method_version=method)
    publish(report, read_block)
    page = visit()
    page.click("#cases td a")

    def spread():
        heights = [dot.bounding_box()["y"] for dot in page.locator(".chart .dot").all()]
        assert len(heights) == 3
        return max(heights) - min(heights)

    expect(page.locator(".chart .seam")).to_have_count(1)
    expect(page.locator("output")).to_contain_text(re.compile("40.0 µs · level .* another method"))
    assert spread() < 30
    page.click("text=Raw times")
    assert spread() > 150 and "line=times" in page.url


def test_a_first_run_explains_itself(track, visit):
    publish(track.night({"a": 10}, bound="memory", limit_percent=173.0), read_block)
    page = visit()
    expect(page.locator("#cases th")).to_have_text(
        ["case", "direction", "time", "verdict", "of the limit"]
    )
    for words in "This is the first run", "A share can pass 100%", "“dispatch”":
        expect(page.get_by_text(words)).to_be_visible()
    expect(visit("#view=map").locator("#map a")).to_contain_text("10.0 µs")


def test_no_change_has_no_sign(track, visit):
    track.night({"a": 10})
    publish(track.night({"a": 9.9999}, noise=0), read_block)
    expect(row(visit(), "a").locator("td").nth(3)).to_have_text("0.0%")
