"""Alerts for another output and for more memory."""

import shutil

import pytest

from opbench._report import findings_of
from opbench_tasks.pipeline.bisection import new_alerts_by_pool
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.track.listing import list_alerts

RIGHT = {"outputs": "right", "peak_bytes": 1_000_000}
WRONG, LARGE = RIGHT | {"outputs": "wrong"}, RIGHT | {"peak_bytes": 1_500_000}


def test_slower_and_larger_is_one_alert_that_closes_when_both_are_mended(track):
    track.night({"a:1": 10, "a:2": 10}, facts=RIGHT)
    report = track.night({"a:1": 20, "a:2": 10}, facts=LARGE)
    [alert] = report.new_alerts
    assert alert.kind == "slower" and alert.title.endswith("with more memory in 2")
    assert "1 MB before, 1.5 MB after" in as_text(summarise(report))
    assert new_alerts_by_pool(report) == {"pool": [alert.alert_id]}
    assert findings_of(report) == {"slower", "memory"}
    track.night({"a:1": 10, "a:2": 10}, facts=LARGE)
    assert track.alerts() == [("open", "1", "2")]
    track.night({"a:1": 10, "a:2": 10}, facts=RIGHT)
    assert track.alerts() == [("closed", "1", "2")]
    shutil.rmtree(f"{track.store.location}/tracks/track=nightly")  # A replay gives the same.
    for run_id in track.store.run_ids():
        finish_run(track.settings, run_id, {})
    assert [row.alert_id for row in list_alerts(track.store)] == [alert.alert_id]


def test_more_memory_from_a_later_build_is_another_alert(track):
    for time_us, facts in (10, RIGHT), (20, RIGHT), (20, LARGE):
        track.night({"a": time_us}, facts=facts)
    assert track.alerts() == [("open", "1", "2"), ("open", "2", "3")]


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
    assert [alert.kind for alert in opened.new_alerts] == [kind]
    assert words in as_text(summarise(opened))
    night(bad)
    assert track.alerts() == [("open", "1", "2")]
    assert "1 alert fixed" in summarise(night(RIGHT)).headline
    night(RIGHT)
    assert track.alerts() == [("closed", "1", "2")]


def test_an_accepted_output_is_the_normal_one(track):
    for facts in RIGHT, WRONG:
        track.night({"a": 10}, facts=facts, plan={"anchor": "1"})
    track.decide("accept", list_alerts(track.store)[0].alert_id, "a fix")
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
