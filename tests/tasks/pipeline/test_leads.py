"""How an explanation and a bisection's answer reach an alert."""

import opbench as api
from opbench_tasks.cause.bug_reports import bug_report_of, script_of
from opbench_tasks.store.records import BisectAnswer, Decision
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.tools.analysis.records import read_alerts


def test_a_night_explains_each_operators_largest_change_once(track):
    track.night({"mm:a": 100, "mm:b": 100, "add:a": 100})
    slow = {"mm:a": 150, "mm:b": 200, "add:a": 100}
    report = track.night(slow)
    assert track.explained == ["mm:b"]
    assert "  Lead: mm:b differs from 1\n" in as_text(summarise(report))
    alert_id = report.new_alerts[0].alert_id
    assert script_of(track.settings, alert_id) == "# ``` mm:b\n"
    text = bug_report_of(track.settings, alert_id)
    assert "mm:b differs from 1" in text and text.endswith("````python\n# ``` mm:b\n````\n")
    assert track.settings.store not in text

    track.night(slow)
    assert track.explained == []
    track.settings = track.settings.overridden(explain={"budget_minutes": 0})
    assert track.night(slow | {"add:a": 300}).new_alerts[0].explanation == []


def test_leads_that_a_resumed_run_finds_reach_its_alert(track):
    track.night({"mm:a": 100})
    explaining = track.settings
    track.settings = explaining.overridden(explain={"budget_minutes": 0})
    report = track.night({"mm:a": 200})  # Its comparisons are gathered, and have no leads.
    track.settings = explaining
    [alert] = track.resume(report.plan.run_id).new_alerts
    assert alert.explanation == ["mm:a differs from 1"]
    assert script_of(track.settings, alert.alert_id) == "# ``` mm:a\n"
    assert read_alerts(track.store)["explanation"].to_pylist() == [alert.explanation]
    [[explanation]] = api.query("select explanation from comparisons", track.store.location).values
    assert list(explanation) == alert.explanation
    assert list(api.comparisons(track.store.location).script) == ["# ``` mm:a\n"]


def test_a_bisections_answer_is_told_once_and_stays_with_the_alert(track):
    track.night({"mm:a": 100})
    report = track.night({"mm:a": 200})
    empty = {
        name: "x" if f.annotation is str else None for name, f in BisectAnswer.model_fields.items()
    }
    found = {"verdict": "found", "start": "v1", "end": "v2", "link": "javascript:alert(1)"}
    answer = BisectAnswer(**empty | found | {"untested": {}, "commit_ranges": {"ops": "a...b"}})
    made_at = report.plan.started_at.replace(hour=5)
    subject = report.new_alerts[0].alert_id
    track.store.write_decision(
        Decision(kind="bisect", subject=subject, answers=[answer], made_at=made_at)
    )

    text = as_text(summarise(track.night({"mm:a": 200})))
    assert "Bisected since the last run" in text and "The first bad build is v2" in text
    assert "Its commits: ops a...b" in text and "javascript" not in text
    assert "Bisected" not in as_text(summarise(track.night({"mm:a": 200})))
    assert read_alerts(track.store)["bisection"].to_pylist()[0][0]["end"] == "v2"
