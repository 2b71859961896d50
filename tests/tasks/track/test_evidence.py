"""An alert and the report's finding rest on the same comparison."""

import pytest

from opbench_tasks.track.listing import list_alerts

RIGHT = {"outputs": "right", "peak_bytes": 1_000_000}


def test_more_memory_than_the_anchor_alone_is_in_the_finding_of_its_alert(track):
    track.builds["release"], track.facts["release"] = {"a": 10}, RIGHT
    large = RIGHT | {"peak_bytes": 1_500_000}
    track.night({"a": 10}, facts=large)
    report = track.night({"a": 10}, facts=large, plan={"anchor": "release"})
    [alert], [finding] = report.new_alerts, report.findings
    assert (alert.kind, alert.last_good_build_id) == ("memory", "release")
    assert (finding.memory_change, finding.alert_id) == (alert.cases[0].reason, alert.alert_id)


def test_a_slowdown_that_only_an_alerts_good_build_shows_is_the_findings_too(track):
    track.night({"a": 10})
    track.night({"a": 12})
    track.gone = {"2"}
    report = track.night({"a": 20})
    [alert], [finding] = list_alerts(track.store), report.findings
    assert (alert.last_good_build_id, finding.baseline) == ("1", alert.last_good)
    assert (finding.verdict, finding.confirmed) == ("slower", True)
    [tonight] = (case for case in alert.cases if case.joined_run != alert.opened_run)
    assert finding.ratio == tonight.ratio == pytest.approx(2, rel=0.02)
