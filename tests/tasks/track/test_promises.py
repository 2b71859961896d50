"""An alert keeps its id, its decision and its meaning, whatever happens to the runs around it."""

from datetime import date
from pathlib import Path

import pytest

from opbench_tasks.report.assembly import read_report
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.track.deciding import decide
from opbench_tasks.track.listing import list_alerts
from opbench_tasks.track.snapshots import read_ledger
from tests.tasks.track.world import POOLS


def states(world):
    return {alert.alert_id: alert.state for alert in list_alerts(world.store)}


def accept(world, report):
    [alert] = report.new_alerts
    decide(world.store, "accept", alert.alert_id, "known")
    return alert.alert_id


def test_an_accept_outlasts_an_earlier_run_that_finishes_late(world):
    world.change(a1=200)
    late = world.plan()
    world.change()
    alert_id = accept(world, world.night())
    world.time(late, late.plan.shards[0])
    assert not world.finish(late).new_alerts
    world.change()
    assert not world.night().new_alerts and states(world) == {alert_id: "accepted"}


@pytest.mark.parametrize(("time_us", "is_accepted"), [(200, True), (300, False)])
def test_an_accept_outlasts_a_void_run_but_covers_nothing_larger(world, time_us, is_accepted):
    world.change(a1=200)
    alert_id = accept(world, opened := world.night())
    decide(world.store, "void", opened.plan.run_id)
    world.change(a1=time_us)
    new = world.night().new_alerts
    assert states(world) == ({alert_id: "accepted"} if is_accepted else {new[0].alert_id: "open"})
    assert len(new) == (not is_accepted)


def test_an_alert_that_later_runs_have_confirmed_keeps_its_id_when_its_run_is_voided(world):
    world.change(a1=200)
    opened = world.night()
    world.night()
    decide(world.store, "void", opened.plan.run_id)
    assert states(world) == {opened.new_alerts[0].alert_id: "open"}
    assert not world.night().new_alerts


@pytest.mark.parametrize(
    ("kind", "words"),
    [("accept", "1 alert accepted"), ("mute", "1 alert muted"), ("void", "a void run")],
)
def test_after_a_decision_the_alert_is_no_longer_new(world, kind, words):
    world.change(a1=200)
    report = world.night()
    subject = report.plan.run_id if kind == "void" else report.new_alerts[0].alert_id
    decide(world.store, kind, subject, "why", date(2999, 1, 1))
    first_line = summarise(read_report(world.settings)).headline
    assert first_line.startswith("Nothing new to act on: ") and words in first_line
    assert "1 new alert" not in first_line


def test_accepting_leaves_an_earlier_report_as_it_was(track):
    track.night({"add:1": 10, "add:2": 10})
    [alert] = track.night({"add:1": 12, "add:2": 12}, lost=["add:2"]).new_alerts
    joined = track.night({"add:1": 12, "add:2": 12})
    track.decide("accept", alert.alert_id, "known")
    assert joined.joined and summarise(read_report(track.settings)) == summarise(joined)


def test_an_accepted_slowdown_has_not_recovered_when_a_later_one_is_fixed(world):
    world.change(a1=120)
    accept(world, world.night())
    for time_us in 150, 120:
        world.change(a1=time_us)
        world.night()
    later, accepted = list_alerts(world.store)
    assert (later.state, accepted.closed_run) == ("closed", None)
    world.change(a1=100)
    last = world.night()
    assert list_alerts(world.store)[1].closed_run == last.plan.run_id


def test_being_faster_than_a_fixed_baseline_closes_no_alert(world):
    world.change(a1=400)
    world.change(a1=120)
    [alert] = world.night().new_alerts
    world.evict(0)
    world.night(baseline=1)
    assert states(world) == {alert.alert_id: "open"}


def test_an_accepted_alert_does_not_return_on_a_new_testbed(world):
    world.change(a1=120)
    alert_id = accept(world, world.night(baseline=0))
    for _ in range(3):
        world.change()
        report = world.night(pools=POOLS, baseline=0)
        assert not report.moved("slower", True) and not report.new_alerts
    assert summarise(report).headline.startswith("All clear")
    assert states(world) == {alert_id: "accepted"}


def test_an_accepted_alert_hides_no_larger_slowdown_on_a_new_testbed(world):
    world.change(a1=120)
    accept(world, world.night(baseline=0))
    world.change(a1=200)
    alerts = [a for _ in range(2) for a in world.night(pools=POOLS[1:], baseline=0).new_alerts]
    assert [alert.testbeds for alert in alerts] == [["arm"]]


def test_a_read_error_during_a_replay_is_not_final(world):
    world.change(a1=200)
    opened = world.night()
    folder, run_id = Path(world.store.location), opened.plan.run_id
    next(folder.glob(f"tracks/*/{run_id}*")).write_bytes(b"torn")
    whole = (rows := next(folder.glob(f"comparisons/*/{run_id}*"))).read_bytes()
    rows.write_bytes(b"")
    for _ in range(2):
        assert any(rows.name in why for why in world.finish(world.plan()).unreadable)
    rows.write_bytes(whole)
    assert states(world) == {opened.new_alerts[0].alert_id: "open"}


def test_a_foreign_file_among_the_decisions_is_named_and_skipped(world):
    world.change(a1=200)
    alert_id = accept(world, world.night())
    Path(world.store.location, "decisions/notes.json").write_text('{"owner": "kernels"}')
    assert "decisions/notes.json is not a valid decision" in as_text(summarise(world.night()))
    assert states(world) == {alert_id: "accepted"}


def test_an_accepted_alert_hides_no_slowdown_on_the_first_night_of_a_series(world):
    world.change(a1=200)
    accept(world, world.night())
    world.change(a1=260)
    world.method += 1
    assert [len(world.night().new_alerts) for _ in range(2)] == [1, 0]


def test_a_new_series_goes_on_from_the_last_good_build_of_the_one_before(world):
    world.change(a1=110)
    world.night("noisy")
    world.change()
    world.method += 1
    assert [alert.last_good_build_id for alert in world.night().new_alerts] == ["0"]


def test_a_decision_that_is_made_again_counts_from_the_first_time(world):
    world.change(a1=200)
    withdrawn = world.night()
    decide(world.store, "void", withdrawn.plan.run_id)
    [alert] = world.night().new_alerts
    decide(world.store, "void", withdrawn.plan.run_id, "again")
    void = read_ledger(world.store, "nightly").decisions.void[withdrawn.plan.run_id]
    assert (void.after_run, void.note) == (withdrawn.plan.run_id, "again")
    assert states(world) == {alert.alert_id: "open"}
