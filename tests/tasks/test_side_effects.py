"""Another output, more memory and the roofline, from a measurement to the summary."""

import pytest

from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.side_effects import SideEffects
from opbench_tasks.compare.weights import weigh
from opbench_tasks.measure.roofline import roofline
from opbench_tasks.measure.rounds import Measurement
from opbench_tasks.summary.model_step import step_lines
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.track.decisions import decide
from opbench_tasks.track.listing import list_alerts

RIGHT = {"outputs": "right", "peak_bytes": 1_000_000}
WRONG, LARGE = RIGHT | {"outputs": "wrong"}, RIGHT | {"peak_bytes": 1_500_000}


def after(*waves, baseline=RIGHT):
    effects = SideEffects(Rules())
    for facts in waves:
        assert effects.open
        effects.add(Measurement("ok", **facts), Measurement("ok", **baseline))
    assert not effects.open
    return effects.columns()


def test_a_side_effect_must_show_in_three_waves():
    differs = RIGHT | {"output_check": "differs", "output_change": "how", "output_checksum": 1}
    assert after(*[differs] * 3)["output_change"] == "how"
    assert after(differs, differs | {"output_check": "same"})["output_change"] is None
    unsteady = after(differs, differs | {"output_checksum": 2})
    assert (unsteady["output_check"], unsteady["output_change"]) == ("same form", None)
    assert after(*[LARGE] * 3)["memory_change"] == "peak memory 1 MB before, 1.5 MB after (+50%)"
    assert after(LARGE, LARGE, RIGHT)["memory_change"] is None
    assert after({"peak_bytes": 1_090_000})["memory_change"] is None
    assert after({"peak_bytes": 9000}, baseline={"peak_bytes": 4})["memory_change"] is None
    assert after(*[LARGE] * 3, baseline={"peak_bytes": 0})["memory_change"].endswith("MB after")


def test_each_kind_of_alert_of_one_case_has_its_own_id(track):
    track.night({"a": 10}, facts=RIGHT)
    alerts = track.night({"a": 20}, facts=LARGE).new_alerts
    assert sorted(alert["kind"] for alert in alerts) == ["memory", "slower"]
    assert len({alert["alert_id"] for alert in alerts}) == 2


@pytest.mark.parametrize(
    ("bad", "kind", "words"),
    [(WRONG, "wrong", "output is wrong"), (LARGE, "memory", "1 MB before, 1.5 MB after")],
)
@pytest.mark.parametrize("noise", [0.003, 0.2])  # With the second, no time is ever decided.
def test_its_alert_opens_once_and_closes_without_another(track, bad, kind, words, noise):
    def night(facts):
        return track.night({"a": 10}, facts=facts, noise=noise)

    night(RIGHT)
    opened = night(bad)
    assert [alert["kind"] for alert in opened.new_alerts] == [kind]
    assert words in as_text(summarise(opened))
    night(bad)
    assert track.alerts() == [("open", "1", "2")]
    assert "1 alert fixed" in summarise(night(RIGHT)).headline
    night(RIGHT)
    assert track.alerts() == [("closed", "1", "2")]


def test_an_accepted_output_is_the_normal_one(track):
    for facts in RIGHT, WRONG:
        track.night({"a": 10}, facts=facts, plan={"anchor": "1"})
    decide(track.store, "accept", list_alerts(track.store)[0]["alert_id"], "a fix")
    track.night({"a": 10}, facts=WRONG, plan={"anchor": "1"})
    track.night({"a": 10}, facts=RIGHT | {"outputs": "a third"})
    assert track.alerts() == [("accepted", "1", "2"), ("open", "3", "4")]


def test_faster_never_hides_wrong(track):
    track.night({"a": 10}, facts=RIGHT)
    report = track.night({"a": 5}, facts=WRONG)
    assert summarise(report).headline == "Action needed: 1 new alert"
    assert [(f.verdict, f.output_change) for f in report.findings] == [
        ("faster", "output is wrong")
    ]


@pytest.mark.parametrize(
    ("facts", "direction", "expected"),
    [
        ({}, "forward", ("memory", 50)),
        ({"flops": 8_000_000, "limit_gflop_per_s": 100}, "forward", ("compute", 80)),
        ({"flops": 1_000_000, "limit_gflop_per_s": 100}, "forward", ("memory", 50)),
        ({"overhead_us": 60}, "forward", ("dispatch", 50)),
        ({"overhead_us": 60}, "backward", ("autograd", 50)),
        ({"bytes_moved": 0}, "forward", ("dispatch", None)),
        ({"overhead_us": 60, "launch_us": 70}, "forward", ("memory", 50)),
        ({"launch_us": 120}, "forward", ("dispatch", 50)),
        ({"limit_gb_per_s": None}, "forward", (None, None)),
    ],
)
def test_what_bounds_a_case(facts, direction, expected):
    found = Measurement("ok", **{"bytes_moved": 1_000_000, "limit_gb_per_s": 20} | facts)
    columns = roofline(found, 100, direction)
    assert (columns["bound"], columns["limit_percent"]) == expected


def test_the_summary_lists_each_far_operator_once_and_none_bound_by_its_call(track):
    times, far = {"a:1": 10, "a:2": 10, "b": 10}, {"gb_per_s": 0.5, "limit_percent": 2}
    [*_, section] = summarise(track.night(times, bound="memory", **far)).sections
    assert section.title == "Farthest from the machine's limit"
    assert [(row[0], *row[2:]) for row in section.rows] == [
        (name, "0.5 GB/s", "2%") for name in ("a:1", "b")
    ]
    assert "Farthest" not in as_text(summarise(track.night(times, bound="dispatch", **far)))


def said(**ratios):
    """Of a step that spends 60% in mm, 30% in add, which is called 30 times, and 10% in exp."""
    rows = []
    for op, time_us in {"mm": 60, "add": 1, "exp": 10, "odd": None}.items():
        ratio = ratios.get(op, 1)
        verdict = "same" if ratio == 1 else "slower" if ratio > 1 else "faster"
        figures = {"ratio": ratio, "ratio_low": ratio - 0.02, "ratio_high": ratio + 0.02}
        labels = dict.fromkeys(["case_id", "case_name", "op", "device", "direction"], op)
        rows.append(
            Comparison(
                **labels, **figures, verdict=verdict, baseline_us=time_us, threshold_percent=3
            )
        )
    step = weigh(rows, {"mm": 1, "add": 30, "exp": 1, "odd": 1})
    return ["".join(line) for line in step_lines(step)]


def test_changes_are_weighed_by_their_share_of_the_step():
    assert said(add=1.1, exp=1.1) == [
        "The candidate costs your model about 4.0%, mostly in add, exp (+2.0% to +6.0%)",
        "The traced calls add up to 100 µs in the baseline, less 1 case that a side did not time",
    ]
    assert said(mm=0.5, exp=2)[0].startswith(
        "The candidate saves your model about 20%, mostly in mm"
    )
    assert said(exp=1.1)[0].startswith(
        "What is confirmed costs your model about 1.0%, mostly in exp"
    )
    assert said()[0] == "No change shows in your model: its step is within -2.0% to +2.0%"
