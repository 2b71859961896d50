"""Alerts for another output and for more memory."""

import pytest

from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.track.listing import list_alerts

RIGHT = {"outputs": "right", "peak_bytes": 1_000_000}
WRONG, LARGE = RIGHT | {"outputs": "wrong"}, RIGHT | {"peak_bytes": 1_500_000}


def test_each_kind_of_alert_of_one_case_has_its_own_id(track):
    track.night({"a": 10}, facts=RIGHT)
    alerts = track.night({"a": 20}, facts=LARGE).new_alerts
    assert sorted(alert.kind for alert in alerts) == ["memory", "slower"]
    assert len({alert.alert_id for alert in alerts}) == 2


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
