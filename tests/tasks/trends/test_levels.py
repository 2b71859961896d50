import json
import shutil

import pytest

import opbench as api
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.report.assembly import read_report
from opbench_tasks.store.compaction import compact
from opbench_tasks.store.records import CoverageGap, ShardRecord
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.track.deciding import decide
from opbench_tasks.trends import pairs
from opbench_tasks.trends.pairs import compact_pairs
from tests.tasks.track.world import POOLS, World
from tests.tasks.trends.year import Year


def levels(track, /, **filters):
    return api.levels(track.store.location, **filters)


def close_to(*ratios):
    return pytest.approx(ratios, rel=0.01, nan_ok=True)


def test_a_revert_is_known_from_the_last_good_build_and_not_from_the_chain(track):
    track.night({"a": 100})
    for time_us in 150, 150, 150, 150:
        track.night({"a": time_us}, noise=0.03)
    track.night({"a": 100})
    found = levels(track)
    direct = api.comparisons(track.store.location, role="last good").iloc[-1]
    assert list(found.iloc[0][["level", "level_low", "level_high"]]) == [1, 1, 1]
    assert found.level.iloc[-1] == pytest.approx(1, abs=0.005)
    last = found.iloc[-1]
    assert last.level_low < direct.ratio < last.level_high < last.level * 1.015
    assert list(found.level[1:5]) == pytest.approx([1.5] * 4, rel=0.03)


def test_the_machines_speed_is_no_part_of_a_level(track):
    for stored_us in 100, 300, 50:
        track.night({"a": 100}, median_us=stored_us)
    assert list(levels(track).level) == close_to(1, 1, 1)


def test_an_anchor_keeps_the_intervals_from_growing(track):
    track.builds["release"] = {"a": 50}
    for _ in range(8):
        track.night({"a": 100}, plan={"anchor": "release"})
    found = levels(track)
    assert list(found.level) == close_to(*[1] * 8)
    assert max(found.level_high / found.level) < 1.02


def test_builds_that_share_an_id_are_told_apart(track):
    track.describe = lambda name, own=track.describe: own("same")
    for time_us in 100, 120, 120, 120:
        track.night({"a": time_us})
    assert list(levels(track).level) == close_to(1, 1.2, 1.2, 1.2)


def test_levels_carry_across_a_replaced_machine_and_a_new_method(track):
    track.night({"a": 100}, host="old")
    track.night({"a": 120}, host="old")
    track.night({"a": 120}, host="new", median_us=80)
    track.night({"a": 60}, host="new", method_version="6")
    found = levels(track)
    assert list(found.level) == close_to(1, 1.2, 1.2, 0.6)
    assert list(found.seam.fillna("")) == ["", "", "another machine", "another method"]


@pytest.mark.parametrize("hosts", ["ababa", "abcde"])
def test_workers_that_take_turns_are_no_seam(track, hosts):
    for host in hosts:
        track.night({"a": 100}, host=host)
    assert levels(track).seam.isna().all()


def test_across_a_gap_the_interval_takes_in_what_the_times_did(track):
    track.night({"a": 100})
    track.night({"a": 110})
    track.gone |= {"1", "2"}
    track.night({"a": 165})
    assert list(levels(track).level) == close_to(1, 1.1, float("nan"))
    track.night({"a": 330})
    found = levels(track)
    assert list(found.level) == close_to(1, 1.1, 1.1, 2.2) and found.seam[2] == "no comparison"
    assert found.level_high[2] > 1.65 and found.level_high[3] > 3.3


def test_a_void_run_has_no_level_and_lends_none(track):
    for time_us in 100, 500, 100:
        track.night({"a": time_us})
    first, void, last = track.store.run_ids()
    track.decide("void", void)
    found = levels(track)
    assert (list(found.run_id), list(found.level)) == ([first, last], close_to(1, 1))


def test_other_inputs_start_again_from_one(track):
    for time_us, inputs in (100, "small"), (150, "small"), (150, "large"), (75, "large"):
        track.night({"a": time_us}, inputs=inputs)
    assert list(levels(track).level) == close_to(1, 1.5, 1, 0.5)


def test_the_filters_and_the_query_give_the_same_levels(track, monkeypatch):
    for time_us in 100, 120, 120:
        track.night({"0a:1": time_us, "9b:1": 10, "fc:1": 5, "sick": "error"})
    monkeypatch.setattr(pairs, "_ROWS_AT_ONCE", 2)
    [row] = levels(track, op="0a", since="2026-02-01").itertuples()
    sql = "select count(*) n, max(level) filter (started_at = '2026-02-01') top from levels"
    assert list(api.query(sql, track.store.location).iloc[0]) == [9, row.level]
    assert row.level == pytest.approx(1.2, rel=0.01) and levels(track, track="other").empty


def test_the_index_may_be_compacted_damaged_or_deleted(track, tmp_path):
    for time_us in 100, 120, 120, 90:
        track.night({"a": time_us, "b": 10})
    expected, folder = levels(track).to_csv(), tmp_path / "index/pairs"

    def check(files_after_compaction=2):
        assert levels(track).to_csv() == expected
        assert not any(done.skipped for done in compact(track.store, compact_pairs))
        assert levels(track).to_csv() == expected
        assert len([*folder.glob("*/*")]) == files_after_compaction

    check()
    assert not any(done.files_written for done in compact_pairs(track.store))
    file = min(folder.glob("*/*"))
    file.write_bytes(file.read_bytes()[:40] + b"damage" * 9 + file.read_bytes()[94:])
    check()
    file.write_bytes(b"no Parquet")
    check()
    shutil.rmtree(tmp_path / "index")
    check()


def test_what_a_resumed_run_gains_counts_after_a_compaction(track):
    track.night({"a": 100, "b": 10})
    run_id = track.night({"a": 100, "b": 10}, lost=["b"]).plan.run_id
    list(compact(track.store, compact_pairs))
    [row] = track.store.read_results(run_id)
    track.store.write_results(run_id, 1, [row | {"case_id": "b", "case_name": "b"}])
    finish_run(track.settings, run_id, {})
    assert list(levels(track, case_name="b").run_id) == track.store.run_ids()


@pytest.mark.parametrize("a_night", [1.013, 1 / 1.013])
def test_a_level_nominates_a_case_on_the_night_that_it_passes_the_threshold(track, a_night):
    for night in range(4):
        track.night({"creeps": 100 * a_night**night, "stays": 100}, noise=0.001)
    [row] = api.comparisons(track.store.location, role="origin").itertuples()
    assert (row.case_id, row.run_id) == ("creeps", track.store.latest_run())
    assert track.alerts() == ([("open", "1", "4")] if a_night > 1 else [])


def test_a_level_that_measuring_does_not_confirm_opens_no_alert(track):
    for _ in range(4):
        track.night({"a": 100}, noise=0.001)
        last = str(len(track.builds))
        track.builds |= {name: {"a": 100} for name in track.builds} | {last: {"a": 98.7}}
    [row] = api.comparisons(track.store.location, role="origin").itertuples()
    assert (row.verdict, track.alerts()) == ("same", [])


def test_a_creep_of_peak_memory_is_named_though_no_step_is_an_alert(track):
    for peak in 1000, 1000, 1012, 1024, 1036:
        report = track.night({"a": 100}, peak_bytes=peak * 1000)
    text = as_text(summarise(report))
    assert text.startswith("Worth a look: 1 creeping up")
    assert "a     forward    peak memory  2026-01-31  +3.6%" in text
    later = track.night({"a": 100}, peak_bytes=1036_000)
    assert summarise(later).headline.startswith("Nothing new to act on: 1 creeping up")
    assert read_report(track.settings).creeps == later.creeps


@pytest.mark.parametrize(
    "peaks",
    [
        (100, 108, 108),
        (100, 104, 100, 104, 100, 104),
        (100, 101, 200),
        (100, 104, 108, 112, 116, 100),
    ],
)
def test_one_step_or_a_wavering_peak_is_no_creep(track, peaks):
    for peak in peaks:
        report = track.night({"a": 100}, peak_bytes=peak * 10_000)
    assert report.creeps == []


def test_a_baseline_in_doubt_rules_no_change_out(track, opbench):
    track.night({"a": 100})
    run_id = track.night({"a": 100}, median_us=200, finish=False)
    doubt = CoverageGap(what="a doubt", why="edited", doubts_baseline=True)
    track.store.write_shard_record(run_id, 0, ShardRecord(lacks=[doubt]))
    finish_run(track.settings, run_id, {})
    assert list(levels(track).level) == close_to(1, float("nan"))
    assert opbench("diff", "1", "2", "--store=.").stdout.startswith("Only times")


def test_a_step_that_was_accepted_on_another_testbed_is_no_creep(tmp_path):
    world = World(tmp_path)
    world.night(pools=POOLS)
    world.change(a1=150)
    decide(world.store, "accept", world.night().alerts[0].alert_id, "fine")
    assert world.night(pools=POOLS).creeps == []


def test_the_overall_number_is_against_the_baseline_whatever_an_anchor_shows(track):
    track.builds["release"] = {"a": 50, "b": 100}
    for _ in range(3):
        report = track.night({"a": 100, "b": 100}, plan={"anchor": "release"}, noise=0)
    assert "Overall: +0.0% (" in as_text(summarise(report))


def test_history_shows_times_if_the_last_build_has_no_level(track, opbench):
    for time_us in 100, 100, 200:
        track.gone |= {"1", "2"} if time_us == 200 else set()
        track.night({"a": time_us})
    assert "200 µs ┤        •" in opbench("history", "a", "--store=.").stdout


def test_history_shows_levels_and_marks_with_times_a_flag_away(track, opbench):
    for time_us, host in zip((100, 100, 150, 150), "aabb", strict=True):
        report = track.night({"add:1": time_us}, host=host, median_us=70)
    [alert] = report.alerts
    text = opbench("history", "add:1", "--store=.").stdout
    assert " ◆   ◆   ▲   ◆\n" in text and "┆•   •\n" in text and "% ┤" in text
    assert f"alert {alert.alert_id}, another machine" in text
    assert "70.0 µs ┤•   •  ┆•   •\n" in opbench("history", "add:1", "--store=.", "--times").stdout
    rows = json.loads(
        opbench("history", "add", "--store=.", "--since=2026-02-01", "--format=json").stdout
    )
    assert [row["level"] for row in rows] == close_to(1.5, 1.5)


def test_history_of_an_operator_is_a_line_for_each_series(track, opbench):
    times_us = {f"add:{n}": 10 + n for n in range(8)} | {"addmm:1": 5}
    track.night(times_us)
    assert "these are raw times" in opbench("history", "add", "--store=.").stdout
    track.night(times_us | {"add:7": 34})
    lines = opbench("history", "add", "--store=.").stdout.splitlines()
    assert [line.split()[0] for line in lines[1:-2]] == [f"add:{n}" for n in range(8)]
    assert "34.0 µs" in lines[8] and lines[8].endswith("▁▲")


@pytest.mark.slow
def test_three_months_of_noise_steps_reverts_and_creeps(tmp_path):
    year = Year(tmp_path, ["steady", "stepping", "reverting", "creeping", "growing"], each=3)
    year.live(92)
    assert year.coverage().covers.mean() >= 0.93
    creeping = {name for name in year.cases if name.startswith(("creeping", "growing"))}
    assert year.named.keys() | year.alerted.keys() == creeping
    assert any(name.startswith("creeping") for name in year.named)
