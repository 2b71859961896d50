"""Builds the summaries that `opbench bisect` and `opbench explain` print."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from opbench_probe.base.protocol import PATH_MARK
from opbench_tasks.base.document import Line, Quoted, Section, Summary
from opbench_tasks.base.wording import case_title, microseconds, size
from opbench_tasks.cause.explain import Explanation
from opbench_tasks.cause.profiles import Node, Profiles
from opbench_tasks.store.records import BisectAnswer, BisectVerdict
from opbench_tasks.summary.alert_lines import answer_lines
from opbench_tasks.summary.times import change_in_words

_ALWAYS_SHOWN = ("threads", "CPU capability", "MKL", "oneDNN", "cuDNN")
_MOST_NODES = 60
_WIDEST = 60


def summarise_bisection(answers: Sequence[BisectAnswer]) -> Summary:
    first, steps = answers[0], sum(answer.verdict == BisectVerdict.FOUND for answer in answers)
    case = Quoted(case_title(vars(first)))
    items = [answer_lines(answer) for answer in answers]
    headline = f"{steps} separate steps" if steps > 1 else "One step" if steps else "No step found"
    untested = {name: why for answer in answers for name, why in answer.untested.items()}
    rows: list[list[str]] = [[Quoted(n), Quoted(why[-250:])] for n, why in untested.items()]
    sections = [Section("Passed over", ["build", "why"], rows)] if rows else []
    return Summary(
        headline, [("In ", case), *(line for item in items for line in item)], sections, []
    )


def summarise_explanation(explained: Explanation) -> Summary:
    inquiry, profiles = explained.inquiry, explained.inquiry.profiles
    said = [*inquiry.differences, *([str(inquiry.growth)] if inquiry.growth else [])]
    sections = [Section("What differs", items=[[(Quoted(line),)] for line in said])]
    if profiles:
        sections += [
            _calls("ATen calls, with self times under the profiler", _in_order(profiles.tree)),
            _calls("CUDA kernels", profiles.kernels),
            Section("Settings and builds", ["", "baseline", "candidate"], [*_settings(profiles)]),
        ]
    footer: list[Line] = [(Quoted(inquiry.script_note),)] if inquiry.script_note else []
    headline = Quoted(case_title(vars(inquiry.case)))
    return Summary(headline, _facts(explained), [s for s in sections if s], footer)


def explanation_row(explained: Explanation) -> dict[str, Any]:
    inquiry = explained.inquiry
    builds = {"baseline": str(explained.baseline), "candidate": str(explained.candidate)}
    found = {name: getattr(inquiry, name) for name in ("differences", "growth", "script_note")}
    found["growth"] = str(inquiry.growth) if inquiry.growth else None
    return (
        inquiry.row.as_row()
        | builds
        | found
        | (asdict(inquiry.profiles) if inquiry.profiles else {})
    )


def _facts(explained: Explanation) -> list[Line]:
    row = explained.inquiry.row
    return [
        (f"{row.verdict.capitalize()}: " if row.ratio else "", Quoted(change_in_words(row))),
        ("Baseline: ", Quoted(explained.baseline)),
        ("Candidate: ", Quoted(explained.candidate)),
        ("Machine: ", Quoted(explained.testbed)),
    ]


def _in_order(tree: list[Node]) -> list[Node]:
    """Sort the nodes so that each call follows its caller, keeping the order of siblings."""
    seen = {node.name: number for number, node in enumerate(tree)}

    def place(node: Node) -> list[int]:
        names = node.name.split(PATH_MARK)
        return [seen.get(PATH_MARK.join(names[: n + 1]), 0) for n in range(len(names))]

    return sorted(tree, key=place)


def _calls(title: str, nodes: list[Node]) -> Section:
    rows = []
    for node in nodes:
        *callers, name = node.name.split(PATH_MARK)
        sides = zip(node.counts, node.self_us, strict=True)
        cells = [f"{n} in {microseconds(max(us, 0.01))}" if n else "" for n, us in sides]
        differs = node.counts[0] != node.counts[1] or node.significant
        rows.append([Quoted(". " * len(callers) + name), *cells, "differs" if differs else ""])
    return Section(title, ["call", "baseline", "candidate", ""], rows).cut(_MOST_NODES)


def _settings(profiles: Profiles) -> Iterator[list[str]]:
    yield ["allocations", *(f"{len(own)} ({size(sum(own))})" for own in profiles.allocations)]
    old, new = profiles.configuration
    for name in old | new:
        if name in _ALWAYS_SHOWN or old.get(name) != new.get(name):
            was, now = (own.get(name, "").split() for own in (old, new))
            if name.endswith("FLAGS"):  # Show only the flags that the other build lacks.
                was, now = [w for w in was if w not in now], [w for w in now if w not in was]
            yield [Quoted(name), *(Quoted(_short(" ".join(words))) for words in (was, now))]


def _short(text: str) -> str:
    return text if len(text) <= _WIDEST else text[: _WIDEST - 1] + "…"
