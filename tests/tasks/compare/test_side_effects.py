from opbench_probe.messages.checking import Agreement
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.side_effects import SideEffects
from opbench_tasks.measure.measurement import Measurement

RIGHT = {"outputs": "right", "peak_bytes": 1_000_000}
LARGE = RIGHT | {"peak_bytes": 1_500_000}
DIFFERS = RIGHT | {"against_baseline": Agreement("differs", "how")}
SAME = RIGHT | {"against_baseline": Agreement("same")}
LOST = RIGHT | {
    "against_baseline": Agreement("unchecked", "why", cause="out of time", is_own_fault=True)
}


def after(*waves, baseline=RIGHT):
    effects = SideEffects(Rules())
    for facts in waves:
        assert effects.open
        effects.add(Measurement("ok", **facts), Measurement("ok", **baseline))
    assert not effects.open
    return effects.columns()


def test_a_side_effect_must_show_in_three_waves():
    assert after(*[DIFFERS] * 3)["output_change"] == "how"
    assert after(DIFFERS, SAME)["output_change"] is None
    assert after(*[LARGE] * 3)["memory_change"] == "peak memory 1 MB before, 1.5 MB after (+50%)"
    assert after(LARGE, LARGE, RIGHT)["memory_change"] is None
    assert after({"peak_bytes": 1_090_000})["memory_change"] is None
    assert after({"peak_bytes": 9000}, baseline={"peak_bytes": 4})["memory_change"] is None
    assert after(*[LARGE] * 3, baseline={"peak_bytes": 0})["memory_change"].endswith("MB after")


def test_only_an_unsteady_baseline_excuses_a_difference():
    unsteady = [DIFFERS | {"output_checksum": number} for number in (1, 2, 3)]
    assert after(*unsteady)["output_change"] == "how"
    effects = SideEffects(Rules())
    for number in 1, 2:
        effects.add(Measurement("ok", **DIFFERS), Measurement("ok", output_checksum=number))
    found = effects.columns()
    assert (found["output_check"], found["output_change"]) == ("same form", None)


def test_a_lost_check_is_tried_again_and_no_difference_passes_by_it():
    assert after(LOST, SAME)["output_gap"] is None
    for waves in [LOST] * 3, [DIFFERS, LOST, DIFFERS]:
        found = after(*waves)
        assert (found["output_check"], found["output_gap"].words) == ("unchecked", "why")
