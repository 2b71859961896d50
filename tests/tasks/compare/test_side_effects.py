from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.side_effects import SideEffects
from opbench_tasks.measure.measurement import Measurement

RIGHT = {"outputs": "right", "peak_bytes": 1_000_000}
LARGE = RIGHT | {"peak_bytes": 1_500_000}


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
