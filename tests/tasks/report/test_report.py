import itertools
import random
from dataclasses import replace

import pytest

from opbench_tasks.base.cases import BrokenFile, Selection
from opbench_tasks.measure.target import Target
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.report.assembly import read_report
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.store import Store
from opbench_tasks.summary.render import as_markdown, as_text
from opbench_tasks.summary.run import summarise


@pytest.fixture
def settings(tmp_path):
    return load_settings(store=str(tmp_path))


@pytest.fixture
def night(settings, add_run):
    def run(outcomes, problems=None, **options):
        run_id = add_run(Store(settings.store), outcomes, **options)
        return finish_run(settings, run_id, problems or {})

    return run


def verdicts(report):
    return {finding.case_id: finding.verdict for finding in report.findings}


def test_the_whole_summary(night, settings, tmp_path):
    before = dict.fromkeys(["slow", "fast", "flat", "breaks", "lost", "gone"], 10)
    first = night(before | {"sick": "error", "heals": "timeout"})
    now = {"slow": 20, "fast": 5, "flat": 10.1, "breaks": "crashed", "lost": None, "sick": "error"}
    report = night(now | {"heals": 1234.5, "fresh": 0.5, "gpu": "skipped"}, {0: "shard 0 died"})
    run_id = report.plan.run_id
    expected = f"""\
# Action needed: 1 suspect slower (`slow forward` +100%, +96% to +104%: `the earlier build was not \
run beside it`), 1 newly failing, 2 missing, 1 still failing, 4 not timed beside the earlier \
build, 1 skipped, 1 suspect faster, 1 no longer failing, 1 new case

- Run {run_id}, tag `short`, track `nightly`: 5 cases timed on `torch 2.13.0`
- Overall, from times alone: +0.3% (-1.8% to +2.5%), the geometric mean of 3 cases

## Suspects, not confirmed

| case | direction | now | change | interval | against | why it is open |
| --- | --- | --- | --- | --- | --- | --- |
| `slow` | forward | 20.0 µs | +100% | +96% to +104% | its speed up to run {first.plan.run_id} \
| `the earlier build was not run beside it` |

## No longer failing

| case | direction | time |
| --- | --- | --- |
| `heals` | forward | 1,234 µs |

## Newly failing

| case | direction | status | message |
| --- | --- | --- | --- |
| `breaks` | forward | crashed | `it was crashed` |

## Not measured

| what | why |
| --- | --- |
| `lost forward` | `shard 0 died` |
| `gone forward` | `no longer in the suite` |
| `gpu forward` | `it was skipped` |

## Faster: suspects, not confirmed

| case | direction | before | now | change |
| --- | --- | --- | --- | --- |
| `fast` | forward | 10.0 µs | 5.00 µs | -50% |

## Still failing

| case | direction | status | message |
| --- | --- | --- | --- |
| `sick` | forward | error | `it was error` |

## New

| case | direction | time |
| --- | --- | --- |
| `fresh` | forward | 0.500 µs |

## Same

| case | direction | before | now | change |
| --- | --- | --- | --- | --- |
| `flat` | forward | 10.0 µs | 10.1 µs | +1.0% |

- Compared with run {first.plan.run_id}: 1 slower, 1 faster, 1 same
- To accept the suspects that no earlier build can settle: `opbench alerts accept {run_id} \
--store {tmp_path} --note WHY`
- To finish the run: `prefect deployment run opbench/full --param run_id={run_id}`, or \
`opbench run --resume`
- Dashboard: `{tmp_path}/site/nightly/index.html`
- Parquet: `{tmp_path}/results/`
"""
    assert (tmp_path / "runs" / run_id / "summary.md").read_text() == expected
    assert as_markdown(summarise(read_report(settings))) == expected
    outcome = Store(settings.store).read_outcome(run_id)
    assert (outcome.planned, outcome.lost_case_ids) == (9, ["lost"])
    assert outcome.statuses == {"ok": 5, "crashed": 1, "error": 1, "skipped": 1}


def test_a_partial_run_misses_nothing_and_hides_nothing(night):
    night({"a": 10, "b": 10})
    assert verdicts(night({"a": 10}, selection=Selection(operators=("a",)))) == {"a": "same"}
    assert verdicts(night({"a": 10, "b": 20})) == {"a": "same", "b": "slower"}


@pytest.mark.parametrize(
    "other",
    [
        {"track": "experiment"},
        {"testbed": "Arm"},
        {"threads": 2},
        {"method_version": "0"},
        {"allocator": "default"},
        {"inputs": "float32[9]"},
        {"case_name": "another"},
        {"benchmark_version": "2"},
    ],
)
def test_another_series_is_no_baseline(night, other):
    night({"a": 10})
    assert verdicts(night({"a": 1}, **other)) == {"a": "new"}
    assert verdicts(night({"a": 10})) == {"a": "same"}


def test_a_case_that_stops_being_measured_is_missing(night):
    night({"a": 10, "b": 10, "c": 10})
    report = night({"a": 10, "b": "skipped"}, broken_files=[BrokenFile("f.py", "f.py:3: oops")])
    assert [f.reason for f in report.having("missing")] == [
        "it was skipped",
        "its file failed to import",
    ]
    assert "f.py:3: oops" in as_text(summarise(report))


def test_a_damaged_earlier_run_is_named_and_passed_over(night, tmp_path):
    night({"a": 10})
    damaged = night({"a": 20}).plan.run_id
    next(tmp_path.glob(f"tracks/*/{damaged}*")).write_bytes(b"torn")
    assert verdicts(read_report(load_settings(store=str(tmp_path)))) == {"a": "slower"}
    next(tmp_path.glob(f"results/*/{damaged}*")).write_bytes(b"torn")
    report = night({"a": 10})
    assert verdicts(report) == {"a": "same"}
    assert damaged in report.unreadable[0]


def test_many_changes_make_a_short_summary_with_the_largest_first(night):
    night({f"c{n}": 10 for n in range(60)})
    text = as_text(summarise(night({f"c{n}": 20 + n if n < 40 else None for n in range(60)})))
    assert text.startswith("Action needed: 40 suspects slower (most of all c39 forward +490%, ")
    assert "), 20 missing, 40 not timed beside the earlier build\n" in text
    assert text.index("c39 ") < text.index("c38 ") < text.index("and 30 more")
    assert len(text.splitlines()) < 40 and "--format csv" in text


def test_a_long_series_is_judged_against_its_own_noise(night):
    draw = random.Random(0)

    def times(level):
        return {"quiet": level * draw.gauss(1, 0.005), "noisy": level * draw.gauss(1, 0.1)}

    last_good = [night(times(10)) for _ in range(20)][-1].plan.run_id
    for _ in range(6):
        report = night(times(10.8))
        assert verdicts(report) == {"quiet": "slower", "noisy": "inconclusive"}
    quiet = report.findings[0]
    assert (quiet.confirmed, quiet.baseline_run_id, report.alerts) == (False, last_good, [])


def test_a_case_that_vanishes_after_a_lost_night_is_missing_once(night):
    night({"a": 10, "b": 10})
    night({"a": None, "b": None})
    assert verdicts(night({"a": 10})) == {"a": "same", "b": "missing"}
    assert verdicts(night({"a": 10})) == {"a": "same"}


def test_a_case_that_one_of_two_gpu_pools_has_always_skipped_is_not_missing(
    night, add_run, settings
):
    def both_pools(large, small):
        store = Store(settings.store)
        plan = store.read_plan(add_run(store, {"a": large}, device="cuda"))
        [shard], [row] = plan.shards, store.read_results(plan.run_id)
        [batch] = shard.batches
        batch.cases = [replace(batch.cases[0], device="cuda")]
        second = shard.model_copy(update={"number": 1, "pool": "small"})
        second.batches = [batch.model_copy(update={"number": 1})]
        store.write_plan(plan.model_copy(update={"shards": [shard, second]}))
        store.write_results(plan.run_id, 1, [row | {"pool": "small", "status": small}])
        return [finding.verdict for finding in finish_run(settings, plan.run_id, {}).findings]

    both_pools(10, "skipped")
    assert both_pools(10, "skipped") == ["same", "skipped"]
    for _ in range(2):
        assert both_pools("skipped", "skipped") == ["missing", "skipped"]


def test_a_followed_index_with_no_new_torch_for_three_nights_needs_action(night):
    def needs_action(torch, **plan):
        pins = f"torch=={torch} # hash", f"filelock=={next(versions)} # hash"
        scheduled = {"target": Target(pins=pins), "follows": ["torch"], "unattended": True}
        report = night({"a": 10}, plan=scheduled | plan)
        return "the index has brought nothing new for 3 nights" in summarise(report).headline

    versions = itertools.count()
    assert [needs_action(torch) for torch in "1222223"] == [False] * 4 + [True] * 2 + [False]
    assert not any(needs_action("3", follows=[]) for _ in range(4))
    assert not needs_action("3", unattended=False) and needs_action("3")


def test_a_first_run_shows_each_operator_across_sizes_and_what_to_do_next(track):
    times_us = {f"{op}:{n}": 10**n for op in ("mm", "add", "sum") for n in (3, 1, 0, 2, 4)}
    text = as_text(summarise(track.night(times_us)))
    assert (
        """New: times across sizes

operator  direction  cases  from                   to
add       forward    5      1.00 µs :0  100 µs :2  10,000 µs :4
mm        forward    5      1.00 µs :0  100 µs :2  10,000 µs :4
sum       forward    5      1.00 µs :0  100 µs :2  10,000 µs :4

"""
        in text
    )
    assert "\nNext: change your code" in text and "opbench history mm --store" in text
    second = as_text(summarise(track.night(times_us | {"mm:3": 2000})))
    assert "Next:" not in second and "the geometric mean of 15 cases" in second
