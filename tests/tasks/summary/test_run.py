from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise


def test_the_summary_lists_each_far_operator_once_and_none_bound_by_its_call(track):
    times, far = {"a:1": 10, "a:2": 10, "b": 10}, {"gb_per_s": 0.5, "limit_percent": 2}
    [*_, section] = summarise(track.night(times, bound="memory", **far)).sections
    assert section.title == "Farthest from the machine's limit"
    assert [(row[0], *row[2:]) for row in section.rows] == [
        (name, "0.5 GB/s", "2%") for name in ("a:1", "b")
    ]
    assert "Farthest" not in as_text(summarise(track.night(times, bound="dispatch", **far)))
