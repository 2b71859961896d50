import pytest

from opbench_tasks.summary import headline


@pytest.mark.parametrize(("time_us", "needed"), [(10, False), (20, True)])
def test_whether_to_act_does_not_depend_on_the_words(track, monkeypatch, time_us, needed):
    monkeypatch.setattr(headline, "_OPENINGS", dict.fromkeys(headline.Urgency, "Action needed"))
    track.night({"a": 10})
    run_id = track.night({"a": time_us}).plan.run_id
    assert track.store.read_outcome(run_id).action_needed is needed
