import json
from dataclasses import fields, replace

import pytest

from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.store.records import Batch, Shard
from tests.tasks.track.world import POOLS, World


@pytest.fixture
def diff(opbench):
    def run(*words):
        rows = json.loads(opbench("diff", *words, "--store=.", "--format=json").stdout)
        return {row["case_name"]: row for row in rows}

    return run


@pytest.fixture
def runs(track):
    """From 30 January."""
    track.night({"a": 100, "b": 10, "sick": 1, "gone": 1})
    track.night({"a": 120, "b": 10, "sick": 1, "gone": 1})
    track.night({"a": 120, "b": 10, "sick": 1, "gone": 1})
    track.night({"a": 120, "b": 5, "sick": "error", "fresh": 2})
    return track.store.run_ids()


def test_runs_builds_and_dates_name_the_same_sides(runs, diff):
    found = diff(runs[0], runs[3])
    assert {name: (row["verdict"], row["paired"]) for name, row in found.items()} == {
        "a": ("slower", True),
        "b": ("faster", True),
        "sick": ("candidate failed", False),
        "gone": ("missing", False),
        "fresh": ("new", False),
    }
    assert found["a"].keys() == {f.name for f in fields(Comparison)} | {
        "baseline",
        "candidate",
        "paired",
    }
    # Only the alerted case has met the first build itself.
    assert (found["a"]["reason"], found["b"]["reason"]) == (None, "from levels")
    assert found["b"]["ratio_low"] < 0.5 < found["b"]["ratio_high"]
    for words in ("2026-01-30", "2026-12-24"), ("torch 1", "4"):
        assert diff(*words)["b"]["ratio"] == found["b"]["ratio"]
    assert diff(runs[3], runs[0])["b"]["ratio"] == pytest.approx(1 / found["b"]["ratio"])


def test_it_says_which_ratios_are_only_times(track, opbench, diff):
    track.night({"a": 100})
    track.gone.add("1")
    track.night({"a": 200})
    row = diff("1", "2")["a"]
    assert (row["paired"], row["reason"], row["ratio"]) == (False, "only times", 2)
    text = opbench("diff", "1", "2", "--store=.").stdout
    assert text.startswith("Only times: 1 slower") and "Overall, from times alone: +100% (" in text


def test_the_overall_number_leads_the_text(runs, opbench):
    text = opbench("diff", runs[0], runs[2], "--store=.").stdout
    assert text.startswith("Paired: 1 slower, 3 same\n")
    assert "\nOverall: +4." in text and "the geometric mean of 4 cases" in text


@pytest.mark.parametrize(
    ("other", "words"),
    [({"mode": "compile"}, ["eager", "compile"]), ({"device": "cuda"}, ["x", "big"])],
)
def test_two_modes_or_testbeds_of_one_run(track, diff, other, words):
    run_id = track.night({"mm_cpu": 100}, finish=False)
    plan, [row] = track.store.read_plan(run_id), track.store.read_results(run_id)
    name, pool = ("mm_cuda", "gpu") if "device" in other else ("mm_cpu", "pool")
    case = replace(next(plan.cases()), case_id="other", case_name=name, **other)
    shard = Shard(
        number=1, pool=pool, batches=[Batch(number=1, op="mm", device="cpu", cases=[case])]
    )
    track.store.write_plan(plan.model_copy(update={"shards": [*plan.shards, shard]}))
    own = {
        "case_id": "other",
        "pool": pool,
        "median_us": 25,
        "testbed": "big" if "device" in other else "x",
    }
    track.store.write_results(run_id, 1, [row | own | other])
    found = diff(*words, f"--run={run_id}")[name]
    assert (found["ratio"], found["verdict"], found["paired"]) == (0.25, "faster", False)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("1 9.9", "'9.9' matches no stored run, date, build, mode or testbed. The last builds are"),
        ("torch 1", "'torch' matches 4 builds"),
        ("2025-01-01 1", "no finished run on or before 2025-01-01"),
        ("2026-13-01 1", "must be a day"),
        ("eager compile", "mode, pool or testbed 'compile'"),
        ("eager x", "a mode cannot be compared with a testbed"),
        ("1 2 --track=other", "track 'other'"),
    ],
)
def test_a_side_that_is_not_there_is_explained(runs, opbench, words, why):
    assert why in opbench("diff", *words.split(), "--store=.", status=2).stderr


def test_a_comparison_with_the_runs_own_build_is_none_of_two_testbeds(tmp_path, diff):
    World(tmp_path).night(pools=POOLS, anchor=0)
    assert {row["paired"] for row in diff(*POOLS).values()} == {False}
