"""Suspects, and all else that keeps a night from being all clear."""

import pickle
import re

import pytest

from opbench._report import findings_of
from opbench_tasks.base.errors import UsageError
from opbench_tasks.report.assembly import read_report
from opbench_tasks.report.judged_run import judge_run
from opbench_tasks.summary.render import as_markdown, as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.track import snapshots
from opbench_tasks.track.deciding import decide
from opbench_tasks.track.pool_run import read_pool_runs
from opbench_tasks.track.snapshots import read_ledger


def headline(report):
    return summarise(report).headline


def test_a_suspect_is_named_first_and_stays_until_it_is_confirmed(world):
    world.change(a1=120)
    for _ in range(3):
        report = world.night("starved")
        assert re.match(
            r"Worth a look: 1 suspect slower \(a1 forward \+[\d.]+%, \+[\d.]+% to \+[\d.]+%: "
            r"a suspect, "
            r"but not confirmed after 2 waves; compare.budget_s is spent\)",
            headline(report),
        )
        assert "suspect" in findings_of(report) and [f.suspect for f in report.findings] == [
            1,
            0,
            0,
        ]
    assert "(`a1 forward` +" in as_markdown(summarise(report)).partition("\n")[0]
    lost = world.finish(world.plan())
    assert headline(lost).startswith("Action needed: 1 suspect slower (a1")
    confirmed = world.night()
    assert len(confirmed.new_alerts) == 1 and not confirmed.suspects


def test_a_large_slowdown_is_confirmed_on_next_to_no_budget(world):
    world.change(a1=200)
    report = world.night("starved")
    assert len(report.new_alerts) == 1 and not report.suspects


def test_a_suspect_that_becomes_an_alert_leaves_the_same_state_in_a_replay(world, monkeypatch):
    world.change(a1=200)
    world.night("noisy")
    world.surroundings["a1"] = 0.9
    world.change()
    assert world.night().new_alerts
    stored = [*read_ledger(world.store, "nightly").all_series()]
    monkeypatch.setattr(snapshots, "_restore", lambda *_: False)
    assert [*read_ledger(world.store, "nightly").all_series()] == stored


def test_a_suspect_that_only_a_void_has_shown_is_not_offered_for_accepting(world):
    world.surroundings["a1"] = 3
    world.change()
    first = world.night().plan.run_id
    decide(world.store, "accept", first, "known")
    second = world.night()
    assert not second.suspects
    decide(world.store, "void", first)
    [suspect] = read_report(world.settings, second.plan.run_id).suspects
    assert not suspect.may_be_accepted
    assert [suspect.may_be_accepted for suspect in world.night().suspects] == [True]


def test_a_suspect_that_measurement_clears_is_settled(world):
    world.change(a1=120)
    world.night("starved")
    world.change(a1=100)
    assert headline(world.night()) == "All clear: no new alert among 3 compared, 1 faster"


def test_a_failure_that_no_wave_has_contradicted_is_a_suspect(world):
    world.change(b1=None)
    for _ in range(2):
        assert "1 suspect failing (b1 forward: the candidate failed in " in headline(
            world.night("starved")
        )
    report = world.night()
    assert [alert.kind for alert in report.new_alerts] == ["failing"] and not report.suspects


@pytest.mark.parametrize("ending", ["it comes back", "it is accepted"])
def test_a_suspect_with_no_earlier_build_stands_until(world, ending):
    world.evict(0)
    world.change(a1=200)
    first = world.night()
    for _ in range(2):
        world.change()
        report = world.night()
        assert [s.since_run for s in report.suspects] == [first.plan.run_id]
    if ending == "it comes back":
        world.change(a1=100)
    else:
        assert f"opbench alerts accept {report.plan.run_id}" in as_text(summarise(report))
        decide(world.store, "accept", report.plan.run_id, "a new machine")
        world.change()
    assert headline(world.night()).startswith("All clear")
    world.evict(len(world.builds) - 1)
    world.change(a1=400)
    assert len(world.night().suspects) == 1


def test_a_suspect_that_can_be_measured_cannot_be_accepted(world):
    world.change(a1=200)
    with pytest.raises(UsageError, match="has no suspect to accept"):
        decide(world.store, "accept", world.night("starved").plan.run_id, "why")


@pytest.mark.parametrize(("confirmed", "first"), [(150, "1 suspect"), (300, "1 new alert")])
def test_a_suspect_stands_above_all_smaller_changes(world, confirmed, first):
    world.evict(0)
    world.change(a1=200)
    world.night()
    world.change(b1=confirmed)
    text = as_text(summarise(world.night()))
    assert text.startswith(f"Action needed: {first}")
    assert (text.index("\nSuspects") < text.index("\nNew alerts")) == (first == "1 suspect")


def test_what_was_not_checked_is_in_the_first_line(world):
    assert headline(world.night()).startswith("Nothing new to act on: the build is unchanged")
    world.change()
    assert headline(world.night("noisy")).endswith("3 inconclusive")
    world.evict(0, for_good=False)
    world.change()
    report = world.night()
    assert "3 not timed beside the earlier build" in headline(report)
    assert "only another worker has it" in as_text(summarise(report))


def test_a_baseline_that_fails_is_named(track):
    track.night({"a": 10, "b": 10})
    track.builds["1"]["a"] = "error"
    text = as_text(summarise(track.night({"a": 10, "b": 10})))
    assert text.startswith("Worth a look: a baseline failed 1 case, ")
    assert "1: torch 1, as in a: error: it was error" in text


def test_an_inconclusive_series_lets_go_of_its_build_after_a_month(track):
    track.night({"a": 10})
    for _ in range(32):
        track.night({"a": 10}, noise=0.3)
        [series] = read_ledger(track.store, "nightly").all_series()
        assert (series.good_run[4:8] == "0130") == (len(track.builds) <= 31)


def test_a_step_that_builds_side_by_side_have_explained_is_no_suspect(world):
    for _ in range(9):
        world.night()
    world.change(a1=200)
    decide(world.store, "accept", world.night().new_alerts[0].alert_id, "known")
    assert not any(world.night().suspects for _ in range(3))


def test_what_slows_every_build_alike_stays_a_suspect(world):
    world.builds[0]["a1"] = 300
    world.night()
    world.change()
    assert "the build is unchanged, so no earlier one" in headline(world.night())


def test_accepting_a_runs_suspects_accepts_none_that_come_later(world):
    world.evict(0)
    world.change(a1=200)
    decide(world.store, "accept", world.night().plan.run_id, "known")
    world.evict(1)
    world.change(b1=200)
    assert [suspect.case_id for suspect in world.night().suspects] == ["b1"]


def test_a_suspect_outlasts_the_start_of_a_new_series(world):
    world.evict(0)
    world.change(a1=200)
    world.night()
    world.method += 1
    for time_us in 200, 200, 100:
        world.change(a1=time_us)
        assert bool(world.night().suspects) == (time_us == 200)


def test_a_suspect_that_cannot_be_found_again_outlasts_a_void_of_the_run_before(world):
    before = world.night().plan.run_id
    world.evict(0)
    world.change(a1=200)
    world.night()
    decide(world.store, "void", before)
    world.change()
    assert [suspect.case_id for suspect in world.night().suspects] == ["a1"]


@pytest.mark.parametrize("ending", ["it comes back", "it is accepted"])
def test_a_baseline_far_slower_than_it_was_makes_a_suspect(world, ending):
    world.change()
    world.night()
    world.surroundings["a1"] = 3
    for _ in range(2):
        world.change()
        report = world.night()
        assert headline(report) == (
            "Worth a look: 1 suspect slower (a1 forward +200%: the baseline runs as slowly, and "
            "what has changed is the file a1.json, the variable JOB)"
        )
    if ending == "it comes back":
        world.surroundings["a1"] = 1
    else:
        decide(world.store, "accept", report.plan.run_id, "new tuning")
    world.change()
    assert headline(world.night()).startswith("All clear")
    world.surroundings["a1"] *= 3
    world.change()
    assert [suspect.ratio for suspect in world.night().suspects] == [pytest.approx(3, rel=0.01)]


def test_an_alert_on_the_same_night_does_not_cover_it(world):
    world.surroundings["a1"] = 3
    world.change(a1=400)
    report = world.night()
    assert len(report.new_alerts) == 1
    assert [suspect.ratio for suspect in report.suspects] == [pytest.approx(3, rel=0.01)]
    world.surroundings["a1"] = 1
    world.change()
    assert not world.night().suspects


@pytest.mark.parametrize("weather", ["slow", "spell"])
def test_a_slow_machine_makes_no_suspect_of_its_baseline(world, weather):
    world.change()
    assert headline(world.night(weather)).startswith("All clear")


def test_a_slower_launch_is_not_usual_once_the_run_that_accepted_it_is_void(world, monkeypatch):
    def night(launch_us):
        monkeypatch.setattr(world, "_row", lambda *given: row(*given) | {"launch_us": launch_us})
        return world.night()

    row = world._row
    night(10)
    world.change()
    runs = [night(30).plan.run_id for _ in range(2)]
    decide(world.store, "accept", runs[1], "known")
    assert not night(30).suspects
    for run_id in runs:
        decide(world.store, "void", run_id)
    assert {s.usual_launch_us for s in read_ledger(world.store, "nightly").all_series()} == {10}


def test_an_alert_after_a_void_resets_the_usual_time(world):
    decide(world.store, "void", world.night().plan.run_id)
    world.change()
    world.night()
    decide(world.store, "void", world.night().plan.run_id)
    world.evict(1)
    world.change(a1=200)
    assert world.night(anchor=0).new_alerts
    [series] = (s for s in read_ledger(world.store, "nightly").all_series() if s.case_id == "a1")
    assert series.usual_us == pytest.approx(200, rel=0.01)


def test_launches_that_are_slower_on_both_sides_make_a_suspect(track):
    for launch_us in 10, 30:
        facts = {"timer": "graph", "launches_us": [[launch_us]] * 4}
        track.facts = dict.fromkeys(track.facts, facts)
        report = track.night({"a": 100}, facts=facts, launch_us=launch_us)
    assert "(a forward +200%: the baseline launches as slowly" in headline(report)
    assert track.night({"a": 100}, facts=facts, launch_us=30).suspects


def test_a_last_good_build_that_cannot_be_run_is_given_up_by_the_owner_alone(world):
    world.hours_apart = 20 * 24
    world.evict(0, for_good=False)
    world.change(a1=110, b1=110)
    for _ in range(3):
        report = world.night()
        world.change()
    assert "3 not timed beside the earlier build" in headline(report)
    assert "To stop waiting for the last good build of 3 cases" in as_text(summarise(report))
    decide(world.store, "accept", report.plan.run_id, "that worker is gone")
    world.night()
    world.change()
    assert headline(world.night()).startswith("All clear")


def test_a_slowdown_is_confirmed_when_its_last_good_build_returns_after_months(world):
    world.hours_apart = 20 * 24
    world.evict(0, for_good=False)
    world.change(a1=110)
    for _ in range(3):
        world.night()
        world.change()
    world.evicted.clear()
    assert [alert.title for alert in world.night().new_alerts] == ["a1 forward: +10.0%"]


def test_a_suspect_whose_case_is_no_longer_timed_stands_until_it_is_accepted(world):
    world.hours_apart = 20 * 24
    world.change(a1=120)
    world.night("starved")
    world.cases = {"b1": world.cases["b1"]}
    for _ in range(3):
        report = world.night()
    assert [suspect.case_id for suspect in report.suspects] == ["a1"]
    decide(world.store, "accept", report.plan.run_id, "the case is deleted")
    assert [world.night().suspects for _ in range(3)] == [[]] * 3


def displaced(report):
    return {s.case_id: round(s.ratio, 1) for s in report.suspects if s.is_displaced}


def test_a_shared_slowdown_is_found_whatever_hid_it_on_its_first_night(world):
    world.surroundings["a1"] = 2
    world.change()
    assert not world.night("slow").suspects
    for factor in 1.4, 1.4**2:  # And one that grows in steps that are not far.
        world.surroundings["b1"] = factor
        world.change()
        report = world.night()
    assert displaced(report) == {"a1": 1.9, "b1": 1.8}  # The usual times have risen a little.


def test_a_shared_slowdown_is_a_suspect_on_a_spent_budget_and_in_a_young_series(world):
    world.method += 1
    world.change()
    world.night()
    world.surroundings["a1"] = 3
    world.change()
    assert displaced(world.night("starved")) == {"a1": 3}
    world.method += 1
    for _ in range(2):
        world.change()
        assert displaced(world.night()) == {"a1": 3}


def test_a_shared_slowdown_hides_no_slower_build(world):
    world.surroundings["a1"] = 1.6
    world.change(a1=120)
    [suspect] = world.night("starved").suspects
    assert suspect.ratio == pytest.approx(1.2, rel=0.01) and not suspect.may_be_accepted
    assert len(world.night().new_alerts) == 1
    [suspect] = world.night().suspects
    assert (suspect.case_id, round(suspect.ratio, 1), suspect.may_be_accepted) == ("a1", 1.6, True)


def test_a_shared_slowdown_stays_accepted_and_settles_after_later_changes(world):
    world.surroundings |= {"a1": 3}
    world.change()
    decide(world.store, "accept", world.night().plan.run_id, "new tuning")
    for _ in range(3):
        world.change()
        assert not displaced(world.night("noisy"))
    world.surroundings |= {"b1": 3}
    for time_us in 100, 130:
        world.change(b1=time_us)
        assert displaced(world.night()) == {"b1": 3}
    world.surroundings |= {"b1": 1}
    world.change()
    assert not world.night().suspects


def test_an_unchanged_build_names_what_else_has_changed(world):
    world.surroundings["a1"] = 3
    assert "what has changed is the file a1.json" in world.night().suspects[0].why


def test_an_accept_does_not_cover_a_suspect_that_is_abandoned_later(world):
    world.hours_apart = 20 * 24
    world.surroundings["b1"] = 3
    world.change(a1=120)
    decide(world.store, "accept", world.night("starved").plan.run_id, "that is for b1")
    world.cases = {"b1": world.cases["b1"]}
    for _ in range(3):
        report = world.night()
    assert [suspect.case_id for suspect in report.suspects] == ["a1"]


@pytest.mark.parametrize("failing", [["1"], ["1", "2"]])
def test_a_ratio_that_failures_have_ended_checks_nothing(track, monkeypatch, failing):
    track.night({"a": 10})
    measure, waves = track._measure_all, []

    def once_and_then_failing(sides, case):
        track.builds |= {name: {"a": "crashed"} for name in failing if waves}
        waves.append(case)
        return measure(sides, case)

    monkeypatch.setattr(track, "_measure_all", once_and_then_failing)
    said = headline(track.night({"a": 20}, noise=0.5 * (len(failing) - 1)))
    assert "1 suspect slower" in said


def test_judging_a_run_leaves_the_ledger_as_it_was(world):
    world.evict(0)
    world.change(a1=200)
    world.night()
    world.change(b1=200)
    run = world.plan()
    world.time(run, run.plan.shards[0])
    ledger, pool_runs = read_ledger(world.store, "nightly"), read_pool_runs(world.store, run.plan)
    before = pickle.dumps(ledger)
    judged = judge_run(world.settings, world.store, run.plan, pool_runs, {}, ledger)
    assert [one.verdict for one in judged.judgements.values()] == ["same", "same", "slower"]
    assert [suspect.case_id for suspect in judged.suspects] == ["a1"]
    assert pickle.dumps(ledger) == before


def test_accepting_a_run_does_not_accept_a_further_step_after_it(world):
    runs = []
    for time_us in 200, 200, 400:
        world.evict(len(world.builds) - 1)
        world.change(a1=time_us)
        runs.append(world.night().plan.run_id)
    decide(world.store, "accept", runs[1], "known")
    [suspect] = world.night().suspects
    assert (suspect.since_run, suspect.ratio) == (runs[0], pytest.approx(4, rel=0.01))


def test_history_follows_the_builds_that_a_waiting_series_has_not_measured(world):
    world.evict(0, for_good=False)
    for time_us in 50, 50:
        world.change(a1=time_us)
        report = world.night()
    assert not report.suspects and not report.moved("faster", False)
    world.evicted.clear()
    world.change()
    assert not world.night().suspects  # The last good build takes twice the usual time, rightly.


def nights_with_outliers(world):
    """Time one build for a while. A step of 10% in a1 is then found only once it has lasted."""
    for night in range(12):
        world.surroundings["a1"] = 1.15 if night == 2 else 1
        world.night()


def test_a_slowdown_that_an_anchor_has_confirmed_is_no_suspect_afterwards(world):
    for _ in range(7):
        world.night()
    world.change()
    world.night()
    world.evict(1)
    world.change(a1=130)
    assert world.night(anchor=0).new_alerts
    assert not any(world.night(anchor=0).suspects for _ in range(8))


@pytest.mark.parametrize("event", ["another suspect is accepted", "a build is measured"])
def test_a_small_step_is_found_soon_after(world, event):
    nights_with_outliers(world)
    if event == "a build is measured":
        world.change()
        world.night()
    else:
        world.surroundings["b1"] = 2
        decide(world.store, "accept", world.night().plan.run_id, "known")
    before = world.night().plan.run_id
    world.surroundings["a1"] = 1.1
    for _ in range(8):
        report = world.night()
    assert [(s.case_id, s.good_run) for s in report.suspects] == [("a1", before)]


def test_a_further_step_enlarges_a_suspect_that_had_to_last_and_can_be_accepted(world):
    nights_with_outliers(world)
    world.surroundings["a1"] = 1.1
    for _ in range(5):
        report = world.night()
    assert [suspect.ratio for suspect in report.suspects] == [pytest.approx(1.1)]
    world.surroundings["a1"] = 2
    stepped = world.night().plan.run_id
    assert [suspect.ratio for suspect in world.night().suspects] == [pytest.approx(2)]
    decide(world.store, "accept", stepped, "known")
    assert not any(world.night().suspects for _ in range(8))


def test_an_alert_is_no_further_step_of_a_suspect(world):
    world.evict(0)
    world.change(a1=130)
    first = world.night().plan.run_id
    world.change(a1=260)
    assert world.night().new_alerts
    [suspect] = world.night().suspects
    assert (suspect.began_run, suspect.ratio) == (first, pytest.approx(1.3))


@pytest.mark.parametrize("lacks", [("usual_",), ("usual_", "paired_run")])
def test_a_measured_step_in_the_ledger_of_an_earlier_release_is_no_suspect(world, lacks):
    for _ in range(9):
        world.night()
    world.change(a1=110)
    run_id = world.night().plan.run_id
    table = world.store.read_series("nightly", run_id)
    kept = [name for name in table.column_names if not name.startswith(lacks)]
    world.store.write_series("nightly", run_id, table.select(kept))
    assert not any(world.night().suspects or world.night().moved("slower", False) for _ in range(3))
    world.surroundings["a1"] = 1.1
    assert [suspect.ratio for suspect in world.night().suspects] == [pytest.approx(1.1, rel=0.01)]
