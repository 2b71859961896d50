"""What `opbench compare` says of a model's step, when the suite was traced from one."""

from opbench_tasks.base.document import MOST_ROWS, Line, Quoted, Section
from opbench_tasks.base.verdicts import CHANGED, Verdict
from opbench_tasks.base.wording import count, interval, microseconds, percent
from opbench_tasks.compare.weights import ModelStep

_NAMED = 3


def step_verdict(step: ModelStep) -> Line:
    whole = step.whole
    figures = f"{percent(whole.ratio or 1)} ({interval(whole.ratio_low, whole.ratio_high)})"
    subject = "Your model's step"
    if step.left_out:
        subject += f", less {count(step.left_out, 'case')} that could not be compared,"
    if whole.verdict in CHANGED:
        return f"{subject} is {whole.verdict}: {figures}", *_causes(step)
    if whole.verdict == Verdict.SAME:
        return (f"{subject} is the same: {figures}",)
    if whole.is_suspect:
        return f"{subject} may be slower, which is not confirmed: {figures}", *_causes(step)
    return (f"{subject} is inconclusive: {figures}, {whole.reason}",)


def step_total(step: ModelStep) -> Line:
    total = microseconds(step.whole.baseline_us or 0)
    return (f"The traced calls add up to {total} in the baseline",)


def step_section(step: ModelStep) -> Section:
    rows: list[list[str]] = [
        [Quoted(op), f"{share:.1%}", percent(1 + change / share), f"{change:+.2%}"]
        for op, share, change in step.by_operator()
    ]
    columns = ["operator", "share of the step", "its change", "the step's change"]
    return Section("Your model's step, by operator", columns, rows).cut(MOST_ROWS)


def _causes(step: ModelStep) -> Line:
    """Name up to three operators that have surely moved, each by a tenth of the step's change."""
    change = (step.whole.ratio or 1) - 1
    named = [one for one in step.by_operator(only_sure=True)[:_NAMED] if one.change / change >= 0.1]
    if not named:
        return (", spread over many operators",)
    how = "mostly" if sum(one.change for one in named) / change >= 0.5 else "partly"
    return f", {how} in ", Quoted(", ".join(one.op for one in named))
