"""Many nights of a track. The probes' timings are invented; all that lies above them is real."""

import re
import sys
from datetime import date
from pathlib import Path

import pytest

from opbench_tasks.base.errors import UsageError
from opbench_tasks.cause.subject import ends_of
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.report.assembly import read_report
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.track.listing import find_alert, list_alerts
from opbench_tasks.track.snapshots import read_ledger


def headline(report):
    return summarise(report).headline


def test_an_alert_opens_once_and_closes_when_the_time_comes_back(track):
    assert headline(track.night({"a": 10, "b": 10})) == "Nothing new to act on: 2 new cases"
    assert headline(track.night({"a": 10, "b": 10})) == "All clear: no new alert among 2 compared"
    opened = track.night({"a": 11, "b": 10})
    assert (headline(opened), track.alerts()) == (
        "Action needed: 1 new alert",
        [("open", "2", "3")],
    )
    alert_id = opened.new_alerts[0].alert_id
    assert [(f.verdict, f.confirmed, f.alert_id) for f in opened.findings] == [
        ("slower", True, alert_id),
        ("same", True, None),
    ]
    text = as_text(summarise(track.night({"a": 11, "b": 10})))
    assert text.startswith("Nothing new to act on: no new alert among 2 compared, 1 alert still")
    assert f"1 earlier alert still open: {alert_id}" in text
    track.night({"a": 10.6, "b": 10})
    assert track.alerts() == [("open", "2", "3")]
    assert "1 alert fixed" in headline(track.night({"a": 10, "b": 10}))
    assert "fixed" not in headline(track.night({"a": 10, "b": 10}))
    assert (track.alerts(), set(track.met)) == ([("closed", "2", "3")], {"6"})
    assert summarise(read_report(track.settings, opened.plan.run_id)) == summarise(opened)


def test_the_summary_tells_new_alerts_by_weight_and_then_the_good_news(track, tmp_path):
    wide, commits = [f"wide:{n}" for n in range(4)], {"1": "a" * 40, "2": "b" * 40, "3": "c" * 40}
    plain = track.describe
    track.describe = lambda name: plain(name) | {"torch_commit": commits[name]}
    calm = dict.fromkeys([*wide, "deep", "heals", "fast", "lost"], 10)
    track.night(calm)
    [old] = track.night(calm | {"heals": 12}).new_alerts
    report = track.night(calm | dict.fromkeys(wide, 13) | {"deep": 20, "fast": 5}, lost=["lost"])
    text = as_text(summarise(report))
    [deep] = [alert.alert_id for alert in report.new_alerts if "deep" in alert.title]
    assert text.startswith("Action needed: 2 new alerts, 1 missing, 1 alert fixed, 2 faster\n")
    order = ["4 cases of wide", f"{deep}: deep", old.alert_id, "\nFaster\n", "Not measured"]
    assert sorted(order, key=text.index) == order
    assert re.search(
        rf"""{deep}: deep forward: \+\S+
  10.0 µs before, 20.\d µs after, \+\S+% \(\+9\S+% to \+10\d%\)
  Last good: 2: torch 2 \(b{{9}}\)
  First bad: 3: torch 3 \(c{{9}}\)
  Commits: https://github.com/pytorch/pytorch/compare/b{{12}}...c{{12}}
  Lead: deep differs from 2
  Reproduce: opbench alerts reproduce {deep} --store {tmp_path}
  A script and a bug report: opbench alerts bug-report {deep} --store {tmp_path}
""",
        text,
    )


def test_a_second_slowdown_on_top_is_a_second_alert(track):
    for time in 10, 12, 12, 15, 12:
        track.night({"a": time})
    assert track.alerts() == [("open", "1", "2"), ("closed", "3", "4")]


@pytest.mark.parametrize("bad_night", [{"lost": ["a"]}, {"noise": 0.3}, {"finish": False}], ids=str)
def test_a_bad_night_loses_no_regression(track, bad_night):
    track.night({"a": 10, "b": 10})
    track.night({"a": 10.6, "b": 10}, **bad_night)
    assert track.alerts() == []
    track.night({"a": 10.6, "b": 10})
    assert track.alerts() == [("open", "1", "3")]


def test_a_creep_of_one_percent_a_night_is_caught_when_it_adds_up(track):
    for night in range(6):
        track.night({"a": 10 * 1.01**night, "b": 10})
    ((_, good, bad),) = track.alerts()
    assert good == "1" and bad in "456"


def test_a_slowdown_after_a_speed_up_counts_from_the_faster_time(track):
    for time in 10, 8, 9:
        track.night({"a": time})
    assert track.alerts() == [("open", "2", "3")]


def test_quiet_months_need_few_builds(track):
    for _ in range(40):
        track.night({"a": 10, "b": 10})
    needed = read_ledger(track.store, "nightly").needed_builds().values()
    assert (track.alerts(), sorted(build.build_id for build in needed)) == ([], ["32", "40"])


@pytest.mark.parametrize("role", ["anchor", "baseline"])
def test_a_fixed_build_raises_one_alert_and_none_once_it_is_accepted(track, role):
    track.builds["release"] = {"a": 10}
    alert_id = track.night({"a": 11}, plan={role: "release"}).new_alerts[0].alert_id
    assert ": no new alert" in headline(track.night({"a": 11}, plan={role: "release"}))
    track.decide("accept", alert_id, "more precise now")
    assert ": no new alert" in headline(track.night({"a": 11}, plan={role: "release"}))
    track.night({"a": 13}, plan={role: "release"})
    assert track.alerts() == [("accepted", "release", "2"), ("open", "4", "5")]
    assert list_alerts(track.store)[1].note == "more precise now"


def test_a_muted_alert_is_left_out_until_its_date(track):
    track.night({"a": 10})
    alert_id = track.night({"a": 12}).new_alerts[0].alert_id
    track.decide("mute", alert_id, until=date(2999, 1, 1))
    assert alert_id not in as_text(summarise(track.night({"a": 12})))
    decisions = read_ledger(track.store, "nightly").decisions
    days = date(2998, 12, 31), date(2999, 1, 1)
    assert [decisions.state(alert_id, False, day) for day in days] == ["muted", "open"]
    with pytest.raises(UsageError, match="in the past"):
        track.decide("mute", alert_id, until=date(2020, 1, 1))
    with pytest.raises(UsageError, match=f"unknown alert .* nearest: {alert_id}"):
        track.decide("accept", alert_id[:-1], "why")


def test_cases_that_moved_together_are_one_alert_though_one_is_late(track):
    before = {f"{op}:{n}": 1 + n / 4 for op in "abcdef" for n in range(4)} | {"a:big": 900}
    after = {case: time + 0.1 for case, time in before.items()} | {"a:big": 1800}
    track.night(before)
    track.night(after, lost=["f:0"])
    assert headline(track.night(after)).startswith("Worth a look: 1 case joined an alert, no new")
    broad, big = sorted(list_alerts(track.store), key=lambda row: row.title)
    assert broad.title.startswith("24 cases of 6 operators: each about 0.")
    assert big.title.startswith("a:big forward: +")


def test_one_regression_on_two_testbeds_is_one_alert(track):
    for time in 10, 12:
        for testbed in "x86", "Arm":
            track.night({"a": time}, testbed=testbed)
    (alert,) = list_alerts(track.store)
    assert alert.testbeds == ["Arm", "x86"]
    track.night({"a": 10}, testbed="Arm")
    assert track.alerts()[0][0] == "open"
    track.night({"a": 10}, testbed="x86")
    assert track.alerts()[0][0] == "closed"


@pytest.mark.parametrize(
    "change",
    [{"testbed": "Arm"}, {"benchmark_version": "2"}, {"inputs": "[9]"}],
    ids=str,
)
def test_a_new_series_raises_no_alert_but_loses_no_regression(track, change):
    track.night({"edited": 10, "hit": 10})
    track.builds["1"]["edited"] = 50  # An edited benchmark is slower in every build.
    report = track.night({"edited": 50, "hit": 12}, **change)
    assert (headline(report), track.alerts()) == ("Worth a look: 1 slower in new series", [])
    report = track.night({"edited": 50, "hit": 12}, **change)
    assert [case.op for alert in report.new_alerts for case in alert.cases] == ["hit"]


@pytest.mark.parametrize("baseline_is_gone", [False, True])
def test_a_new_failure_is_one_alert_until_it_works_again(track, baseline_is_gone):
    track.night({"a": 10, "b": 10, "never": "error"})
    track.gone = {"1"} if baseline_is_gone else set()
    broken = {"a": "crashed", "b": "crashed", "never": "error"}
    (alert,) = track.night(broken).new_alerts
    assert alert.title == "2 cases of 2 operators: crashed: it was crashed"
    assert (
        headline(track.night(broken))
        == "Nothing new to act on: 3 still failing, 1 alert still open"
    )
    track.night({"a": 10, "b": 10, "never": "error"})
    assert track.alerts() == [("closed", "1", "2")]


def test_a_failure_that_fresh_probes_do_not_repeat_is_no_alert(track):
    track.night({"a": 10})
    report = track.night({"a": 10}, status="crashed", error="once")
    assert (headline(report), track.alerts()) == ("Action needed: 1 newly failing", [])


def test_without_its_baseline_a_night_goes_on_and_finds_only_suspects(track):
    track.night({"a": 10})
    track.gone = {"1"}
    text = as_text(summarise(track.night({"a": 20})))
    assert re.match(
        r"Worth a look: 1 suspect slower \(a forward \+\d+%, \+\d+% to \+\d+%: it is gone\), "
        "not every baseline could be used, 1 not timed beside the earlier build\n",
        text,
    )
    assert "Left out of the comparison: it is gone" in text
    track.night({"a": 30})
    assert track.alerts() == [("open", "2", "3")]


def test_a_void_run_withdraws_its_alerts_and_is_no_baseline(track):
    track.night({"a": 10})
    bad = track.night({"a": 20}).plan.run_id
    track.night({"a": 20}, lost=["a"])
    track.decide("void", bad, "a debug build")
    assert track.alerts() == []
    assert "Void: a debug build" in as_text(summarise(read_report(track.settings, bad)))
    assert headline(track.night({"a": 10})) == "All clear: no new alert among 1 compared"
    assert set(track.met) == {"1"}


def test_an_alert_against_a_void_build_is_withdrawn(track):
    runs = [track.night({"a": time}).plan.run_id for time in (10, 5, 10)]
    assert track.alerts() == [("open", "2", "3")]
    track.decide("void", runs[1])
    track.night({"a": 10})
    assert track.alerts() == []


def test_a_creep_does_not_hide_in_an_earlier_alert(track):
    for night in range(9):
        track.night({"add:1": 10 if night < 2 else 20, "add:2": 10 * 1.01 ** max(0, night - 3)})
    assert [good for _, good, _ in track.alerts()] == ["2", "1"]


def test_a_baseline_that_is_away_for_a_night_loses_no_regression(track):
    track.night({"a": 10})
    track.gone = {"1"}
    track.night({"a": 11})
    track.gone = set()
    track.night({"a": 11})
    assert track.alerts() == [("open", "1", "3")]


def test_an_alert_closes_though_its_good_build_or_one_of_its_cases_is_gone(track):
    for time in 10, 12:
        track.night({"add:1": time, "add:2": time})
    track.gone = {"1"}
    track.night({"add:1": 10})
    assert [bool(case.fixed_run) for case in list_alerts(track.store)[0].cases] == [
        True,
        False,
    ]
    for _ in range(31):
        track.night({"add:1": 10})
    assert track.alerts() == [("closed", "1", "2")]


def test_without_earlier_builds_neither_an_anchor_nor_an_accepted_alert_hides_a_slowdown(track):
    track.builds["release"] = {"a": 10, "b": 100}

    def night(a, b):
        track.gone = set(track.builds) - {"release"}
        return track.night({"a": a, "b": b}, plan={"anchor": "release"})

    track.decide("accept", night(11, 50).new_alerts[0].alert_id, "known")
    assert headline(night(20, 80)).startswith("Action needed: 1 new alert, 1 suspect slower")
    assert headline(night(20, 80)).startswith("Worth a look: 1 suspect slower (b forward +6")


def test_a_new_method_repeats_no_accepted_alert_and_loses_no_crash(track):
    track.builds["release"], plan = {"a": 10, "b": 10}, {"baseline": "release"}
    alert_id = track.night({"a": 11, "b": 10}, plan=plan).new_alerts[0].alert_id
    track.decide("accept", alert_id, "known")
    for _ in range(3):
        track.night({"a": 11, "b": "crashed"}, plan=plan, method_version="2")
    assert [row.kind for row in list_alerts(track.store)] == ["failing", "slower"]


def test_the_night_of_a_new_method_alerts_and_its_earlier_alerts_still_close(track):
    track.night({"a": 10, "b": 10}, method_version="4")
    [earlier] = track.night({"a": 12, "b": 10}, method_version="4").new_alerts
    [new] = track.night({"a": 12, "b": 15}, method_version="5").new_alerts
    assert track.alerts() == [("open", "1", "2"), ("open", "2", "3")]
    assert [case.op for alert in (earlier, new) for case in alert.cases] == ["a", "b"]
    track.night({"a": 10, "b": 15}, method_version="5")
    assert track.alerts() == [("closed", "1", "2"), ("open", "2", "3")]


def test_a_shift_that_all_launches_share_is_one_alert_until_it_is_mended(track):
    def night(launch_us):
        facts = {"timer": "graph", "launches_us": [[launch_us]] * 4}
        return track.night({f"case{n}": 5 for n in range(12)}, facts=facts, launch_us=launch_us)

    night(10)
    [alert] = night(10.5).new_alerts
    assert len(alert.cases) == 12
    assert not night(10.5).new_alerts and track.alerts() == [("open", "1", "2")]
    night(10)
    assert track.alerts() == [("closed", "1", "2")]


def test_a_much_slower_first_call_is_not_all_clear(track):
    track.night({"a": 10}, facts={"first_call_us": 50})
    report = track.night({"a": 10}, facts={"first_call_us": 200_000})
    assert headline(report).startswith("Worth a look: 1 case with a much slower first call")


def test_an_anchor_that_cannot_be_had_costs_only_its_comparisons(track):
    track.night({"a": 10})
    track.gone = {"release"}
    report = track.night({"a": 12}, plan={"anchor": "release"})
    assert headline(report) == "Action needed: 1 new alert, not every baseline could be used"
    assert report.unreadable == ["it is gone"]


def test_a_run_that_finishes_late_is_not_lost(track):
    track.night({"a": 10, "b": 10})
    late = track.night({"a": 12}, finish=False)
    track.night({"b": 10})
    finish_run(track.settings, late, {})
    finish_run(track.settings, late, {})
    assert track.alerts() == [("open", "1", "2")]


def test_a_run_that_is_resumed_after_the_next_is_not_lost(track):
    track.night({"a": 10, "b": 10})
    late = track.night({"a": 12}, finish=False)
    parts = {
        path: path.read_bytes() for path in Path(track.store.location).glob(f"*/month*/{late}*")
    }
    for path in parts:
        path.unlink()
    finish_run(track.settings, late, {})
    track.night({"b": 10})
    for path, data in parts.items():
        path.write_bytes(data)
    finish_run(track.settings, late, {})
    assert track.alerts() == [("open", "1", "2")]


def test_a_note_on_a_date_stands_beside_the_alerts_that_span_it(track):
    track.night({"a": 10})
    track.decide("annotate", "2026-01-31", "driver upgraded")
    track.decide("annotate", "2026-01-01", "long before")
    report = track.night({"a": 12})
    assert report.new_alerts[0].note == "2026-01-31: driver upgraded"
    assert "Noted on 2026-01-31: driver upgraded" in as_text(summarise(report))


def test_an_alert_whose_good_build_was_replaced_cannot_be_run_again(track):
    track.night({"add": 10})
    track.night({"add": 15})
    alert, _ = find_alert(track.store, list_alerts(track.store)[0].alert_id)
    entries = {name: {"python": sys.executable, "env": {"BUILD": name}} for name in "12"}
    settings = track.settings.overridden(targets=entries)
    assert [build.target.name for build in ends_of(settings, alert)] == ["1", "2"]
    alert.last_good = alert.first_bad
    with pytest.raises(UsageError, match="has been replaced where it was installed"):
        ends_of(settings, alert)


def test_an_alert_whose_case_is_no_longer_timed_is_not_called_fixed(world):
    world.hours_apart = 20 * 24
    world.change(a1=200)
    world.night()
    world.cases = {"b1": world.cases["b1"]}
    world.night()
    said = headline(world.night())
    assert "1 alert closed with cases that are no longer timed" in said and "fixed" not in said
