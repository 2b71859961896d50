"""What `opbench compare` says of a model's step, when the suite was traced from one."""

from opbench_tasks.base.document import MOST_ROWS, Line, Quoted, Section
from opbench_tasks.base.wording import count, interval, microseconds, percent
from opbench_tasks.compare.weights import ModelStep

_NAMED = 3


def step_lines(step: ModelStep) -> list[Line]:
    low, high, confirmed = step.ratio("ratio_low"), step.ratio("ratio_high"), step.confirmed()
    within = interval(low, high)
    if low > 1 or high < 1:
        verdict = ("The candidate ", *_effect(step), f" ({within})")
    elif confirmed.cases:
        whole = f"; the whole step is within {within}"
        verdict = ("What is confirmed ", *_effect(confirmed), whole)
    else:
        verdict = (f"No change shows in your model: its step is within {within}",)
    total = f"The traced calls add up to {microseconds(step.baseline_us)} in the baseline"
    if step.left_out:
        total += f", less {count(step.left_out, 'case')} that a side did not time"
    return [verdict, (total,)]


def step_section(step: ModelStep) -> Section:
    rows: list[list[str]] = []
    for op, part in step.by_operator():
        share = sum(case.share for case in part.cases)
        own = 1 + (part.ratio() - 1) / share
        rows.append([Quoted(op), f"{share:.1%}", percent(own), f"{part.ratio() - 1:+.2%}"])
    columns = ["operator", "share of the step", "its change", "the step's change"]
    return Section("Your model's step, by operator", columns, rows).cut(MOST_ROWS)


def _effect(step: ModelStep) -> Line:
    """Word the change, with the fewest operators that make nine tenths of it; three at most."""
    change, named, explained = step.ratio() - 1, [], 0.0
    for op, part in step.by_operator()[:_NAMED]:
        if abs(explained) <= 0.9 * abs(change):
            named.append(op)
            explained += part.ratio() - 1
    size = f"{abs(change):.{1 if abs(change) < 0.1 else 0}%}"
    where = "mostly" if abs(explained) >= abs(change) / 2 else "most of all"
    words = f"{'costs' if change > 0 else 'saves'} your model about {size}, {where} in "
    return words, Quoted(", ".join(named))
