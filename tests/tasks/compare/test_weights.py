from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.weights import weigh
from opbench_tasks.summary.model_step import step_lines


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
