"""What is said of two profiles, and how it reaches an alert."""

from dataclasses import replace

import pytest

from opbench_probe.protocol import OUTSIDE
from opbench_tasks.cause.bug_reports import bug_report_of, script_of
from opbench_tasks.cause.differences import NOTHING, differences
from opbench_tasks.cause.growth import AddedTime, growth
from opbench_tasks.cause.profiles import Node, Profiles
from opbench_tasks.store.records import BisectAnswer, Decision
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.tools.analysis.records import read_alerts

ADD = Node("aten::add", (1, 1), (100, 101), True)
SETTINGS = {"threads": "1", "MKL": "2024", "USE_X": "ON"}
SAME = Profiles([ADD], [], ([8], [8]), ({"f": 1}, {"f": 1}), (SETTINGS, SETTINGS))


@pytest.mark.parametrize(
    ("change", "line"),
    [
        ({}, NOTHING),
        ({"tree": [replace(ADD, self_us=(100, 150), significant=False)]}, NOTHING),
        ({"tree": [replace(ADD, self_us=(100, 110))]}, "aten::add: 100 µs before, 110 µs after"),
        ({"tree": [Node(OUTSIDE, (1, 1), (5, 15), True)]}, "Time outside any operator: 5.00 µs"),
        (
            {"tree": [ADD, Node("aten::clone > aten::copy_", (0, 1), (0, 9), True)]},
            "An extra copy in each call, taking 9.00 µs: aten::clone > aten::copy_",
        ),
        (
            {"kernels": [Node("fast", (1, 0), (3, 0), True), Node("slow", (0, 2), (0, 9), True)]},
            "CUDA kernels: 1 before, 2 after; added 2 × slow; gone fast",
        ),
        ({"allocations": ([8], [8, 4000])}, "Allocations: 1 (8 B) before, 2 (4.008 kB) after"),
        ({"python": ({}, {"g": 1})}, "Python calls: 0 before, 1 after; added g"),
        ({"configuration": (SETTINGS, SETTINGS | {"MKL": "2025"})}, "MKL: 2024 before, 2025 after"),
        ({"configuration": (SETTINGS, SETTINGS | {"USE_X": "0"})}, "Build flags differ: USE_X"),
    ],
)
def test_the_most_telling_line(change, line):
    assert differences(replace(SAME, **change), 10)[0].startswith(line)


@pytest.mark.parametrize(
    ("large", "words"),
    [
        ((5, 3, 7), "The cost is per call"),
        ((12, -5, 20), "The cost is per call"),
        ((80, 60, 100), "The cost grows with size"),
        ((40, -20, 100), "Whether the cost grows with size is unknown"),
    ],
)
def test_growth(large, words):
    assert growth(AddedTime(800, *large, "big"), AddedTime(50, 5, 4, 6, "small")).startswith(words)


def test_a_night_explains_each_operators_largest_change_once(track):
    track.night({"mm:a": 100, "mm:b": 100, "add:a": 100})
    slow = {"mm:a": 150, "mm:b": 200, "add:a": 100}
    report = track.night(slow)
    assert track.explained == ["mm:b"]
    assert "  Lead: mm:b differs from 1\n" in as_text(summarise(report))
    alert_id = report.new_alerts[0]["alert_id"]
    assert script_of(track.settings, alert_id) == "# ``` mm:b\n"
    text = bug_report_of(track.settings, alert_id)
    assert "mm:b differs from 1" in text and text.endswith("````python\n# ``` mm:b\n````\n")
    assert track.settings.store not in text

    track.night(slow)
    assert track.explained == []
    track.settings = track.settings.overridden(explain={"budget_minutes": 0})
    assert track.night(slow | {"add:a": 300}).new_alerts[0]["explanation"] == []


def test_a_bisections_answer_is_told_once_and_stays_with_the_alert(track):
    track.night({"mm:a": 100})
    report = track.night({"mm:a": 200})
    empty = {
        name: "x" if f.annotation is str else None for name, f in BisectAnswer.model_fields.items()
    }
    found = {"verdict": "found", "start": "v1", "end": "v2", "link": "javascript:alert(1)"}
    answer = BisectAnswer(**empty | found | {"untested": {}, "commit_ranges": {"ops": "a...b"}})
    made_at = report.plan.started_at.replace(hour=5)
    subject = report.new_alerts[0]["alert_id"]
    track.store.write_decision(
        Decision(kind="bisect", subject=subject, answers=[answer], made_at=made_at)
    )

    text = as_text(summarise(track.night({"mm:a": 200})))
    assert "Bisected since the last run" in text and "The first bad build is v2" in text
    assert "Its commits: ops a...b" in text and "javascript" not in text
    assert "Bisected" not in as_text(summarise(track.night({"mm:a": 200})))
    assert read_alerts(track.store)["bisection"].to_pylist()[0][0]["end"] == "v2"
