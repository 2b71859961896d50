"""What `opbench compare` says of a model's step, when the suite was traced from one."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from opbench_tasks.base.document import MOST_ROWS, Line, Quoted, Section
from opbench_tasks.base.verdicts import CHANGED, Verdict
from opbench_tasks.base.wording import interval, microseconds, percent
from opbench_tasks.compare.metrics import Metric
from opbench_tasks.compare.model_step import ModelStep
from opbench_tasks.summary.render import sentence

_NAMED = 3


def step_verdicts(steps: Sequence[ModelStep]) -> Line:
    """Give each step a sentence, the slowest first."""
    slowest_first = sorted(steps, key=lambda step: -(step.whole.ratio or 1))
    return tuple(
        part for step in slowest_first for part in (*_name(step, steps), *_verdict(step), ". ")
    )


def step_totals(steps: Sequence[ModelStep]) -> Iterator[Line]:
    for step in steps:
        what = "launches" if step.whole.metric == Metric.LAUNCH else "calls"
        total = microseconds(step.whole.baseline_us or 0)
        yield *_name(step, steps), f" has {what} that add up to {total} in the baseline"


def step_sections(steps: Sequence[ModelStep]) -> Iterator[Section]:
    columns = ["operator", "share of the step", "its change", "the step's change"]
    for step in steps:
        rows: list[list[str]] = [
            [Quoted(op), f"{share:.1%}", percent(1 + change / share), f"{change:+.2%}"]
            for op, share, change in step.by_operator()
        ]
        yield Section(sentence((*_name(step, steps), ", by operator")), columns, rows).cut(
            MOST_ROWS
        )


def _name(step: ModelStep, among: Sequence[ModelStep]) -> Line:
    mode = f" in the mode {step.whole.mode}" if len({s.whole.mode for s in among}) > 1 else ""
    if len({other.file for other in among}) > 1:
        return "The step of ", Quoted(Path(step.file).name), mode
    return (f"Your model's step{mode}",)


def _verdict(step: ModelStep) -> Line:
    whole = step.whole
    within = f" ({interval(whole.ratio_low, whole.ratio_high)})" if whole.ratio_low else ""
    figures = percent(whole.ratio or 1) + within
    if whole.verdict in CHANGED:
        return f" is {whole.verdict}: {figures}", *_causes(step)
    if whole.verdict == Verdict.SAME:
        return (f" is the same: {figures}",)
    if whole.is_suspect:
        return f" may be slower, which is not confirmed: {figures}", *_causes(step)
    return (f" is inconclusive: {figures}, {whole.reason}",)


def _causes(step: ModelStep) -> Line:
    """Name up to three operators with a clear change that is a tenth or more of the step's."""
    change = (step.whole.ratio or 1) - 1
    named = [one for one in step.by_operator(only_sure=True)[:_NAMED] if one.change / change >= 0.1]
    if not named:
        return (", spread over many operators",)
    how = "mostly" if sum(one.change for one in named) / change >= 0.5 else "partly"
    return f", {how} in ", Quoted(", ".join(one.op for one in named))
