"""What the summary of `opbench compare` says."""

from collections import Counter, defaultdict

from opbench_tasks.base.cases import TO_EXCLUDE
from opbench_tasks.base.document import Line, Quoted, Section, Summary
from opbench_tasks.base.verdicts import CHANGED, COMPARED, Reason, Verdict
from opbench_tasks.base.wording import (
    case_cells,
    case_title,
    count,
    interval,
    microseconds,
    percent,
)
from opbench_tasks.compare.agreement import causes_in_words
from opbench_tasks.compare.comparison import Comparison, first_call_in_words, for_a_mean
from opbench_tasks.compare.groups import across_processes, moved_together
from opbench_tasks.compare.metrics import Metric
from opbench_tasks.compare.step import NEGLIGIBLE
from opbench_tasks.gate.outcomes import Outcome, outcome_of, remedy_for
from opbench_tasks.gate.two_targets import ComparisonReport
from opbench_tasks.summary.model_step import step_sections, step_totals, step_verdicts
from opbench_tasks.summary.overall import overall_lines
from opbench_tasks.summary.render import sentence, with_commas
from opbench_tasks.summary.suspect_lines import (
    suspect_of_comparison,
    suspects_in_brief,
    suspects_section,
)
from opbench_tasks.summary.times import change_cells, kind_of_median, named
from opbench_tasks.track.suspects import FAILURE_RATIO

_HARMS = Verdict.SLOWER, Verdict.CANDIDATE_FAILED
_MOST_NAMED = 3
_FAILS: dict[Reason | None, str] = {
    Reason.BASELINE_FAILS: "it fails on the baseline: ",
    Reason.BOTH_FAIL: "it fails on both sides: ",
}
_VERDICTS = {
    Verdict.SLOWER: "slower",
    Verdict.CANDIDATE_FAILED: "failing in the candidate only",
    Verdict.UNCHECKED: "unchecked",
    Verdict.FASTER: "faster",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.NEW: "new",
    Verdict.REMOVED: "removed",
    Verdict.SAME: "same",
}


def summarise_comparison(compared: ComparisonReport, most_rows: int | None) -> Summary:
    steps = compared.steps
    having = {v: [row for row in compared.rows if _shown_as(row) == v] for v in _VERDICTS}
    for verdict in Verdict.FASTER, Verdict.SAME:  # Neither is good news if the output changed.
        having[verdict] = [row for row in having[verdict] if not row.output_change]
    suspects = [row for row in compared.rows if row.is_suspect]
    suspects.sort(key=lambda row: -(row.ratio or FAILURE_RATIO))
    having[Verdict.INCONCLUSIVE] = [r for r in having[Verdict.INCONCLUSIVE] if not r.is_suspect]
    confirmed = [row.ratio or FAILURE_RATIO for verdict in _HARMS for row in having[verdict]]
    come_first = suspects and (suspects[0].ratio or FAILURE_RATIO) > max(confirmed, default=0)
    together = {verdict: [*filter(_is_a_shared_shift, having[verdict])] for verdict in CHANGED}
    having |= {v: [row for row in having[v] if not _is_a_shared_shift(row)] for v in CHANGED}
    effects = {
        "with another output": [(r, r.output_change) for r in compared.rows if r.output_change],
        "with more memory": [(r, r.memory_change) for r in compared.rows if r.memory_change],
        "with a much slower first call": [
            (r, first_call_in_words(first)) for r in compared.rows if (first := r.slower_first_call)
        ],
    }
    broken: list[list[str]] = [[Quoted(f.file), Quoted(f.error)] for f in compared.broken_files]
    parts: list[tuple[object, str]] = [(compared.interrupted, "Interrupted")]
    parts += [(rows, f"{len(rows)} {words}") for words, rows in effects.items()]
    for verdict, rows in having.items():
        alone = f"{len(rows)} {_VERDICTS[verdict]}" if rows else ""
        words = ", ".join(filter(None, [_shared_launches(together.get(verdict, [])), alone]))
        parts.append((words, words))
    gaps = [(r, r.output_gap) for r in compared.rows if r.output_gap]
    causes = causes_in_words(gap for _, gap in gaps)
    parts.append((gaps, f"the outputs of {len(gaps)} not checked ({causes})"))
    parts.append((broken, f"{count(len(broken), 'file')} failed to import"))
    stopped = compared.stopped_early
    parts.append((stopped, f"{count(len(stopped), 'script')} unchecked past a refused write"))
    skipped = Counter(row.reason for row in compared.having(Outcome.SKIPPED))
    parts.append((skipped, f"{skipped.total()} skipped"))
    lines: list[Line] = [(text,) for shown, text in parts if shown]
    harms = [having[verdict] or together.get(verdict) for verdict in _HARMS if not come_first]
    before = sum(map(bool, [*effects.values(), *harms]))
    suspects_in_words = [suspect_of_comparison(row) for row in suspects]
    if suspects:
        lines.insert(before + compared.interrupted, suspects_in_brief(suspects_in_words))
    if not compared.has_timed_a_case:
        lines.insert(compared.interrupted, ("Nothing was compared",))
    counts = with_commas(lines)
    title = sentence((*step_verdicts(steps), "Of the cases: ", *counts) if steps else counts)

    facts: list[Line] = [
        *step_totals(steps),
        ("Baseline: ", Quoted(compared.baseline)),
        ("Candidate: ", Quoted(compared.candidate)),
        ("Timed side by side on ", Quoted(compared.testbed)),
        *overall_lines(for_a_mean(compared.rows)),
    ]
    if compared.candidate.runs_as(compared.baseline):
        facts.append(("The build is unchanged: both sides run the same code",))
    for file, why in compared.own_files.items():
        facts.append(("The baseline ran its own commit's ", Quoted(file), ", since ", Quoted(why)))
    if edited := ", ".join(compared.edited_files):
        facts.append(("Taken as edits to the benchmarks, and not compared: ", Quoted(edited)))
    facts += [("Any timer call after this is missing: ", Quoted(why)) for why in stopped.values()]
    facts += [line for v in CHANGED for line in _shifts([*together[v], *having[v]])]
    facts += [(f"Skipped {count(n, 'case')}: ", Quoted(why)) for why, n in skipped.items()]

    sections = [_effects(words, rows).cut(most_rows) for words, rows in effects.items() if rows]
    sections += [_cases(verdict, rows, most_rows) for verdict, rows in having.items() if rows]
    if suspects:
        sections.insert(before, suspects_section(suspects_in_words).cut(most_rows))
    place = sum(map(bool, effects.values()))
    sections[place:place] = step_sections(steps)
    if others := [(row, str(gap.words)) for row, gap in gaps if row.verdict != Verdict.UNCHECKED]:
        sections.append(_effects("outputs not checked", others).cut(most_rows))
    if broken:
        sections.append(Section("Files that failed to import", ["file", "error"], broken))
        facts.append((TO_EXCLUDE,))
    thresholds = " or ".join(
        f"{t:g}%" for t in sorted({r.threshold_percent for r in compared.rows})
    )
    if steps:
        own = steps[0].whole.threshold_percent
        thresholds = f"{own:g}%, and a case's only if it moves the step by {NEGLIGIBLE * own:.2g}%"
    # The first line is repeated, since a long table scrolls it off the screen.
    footer: list[Line] = [
        (
            *title.parts,
            f". A change counts from {thresholds}; intervals are 95%.",
        )
    ]
    return Summary(title, facts, sections, footer)


def _is_a_shared_shift(row: Comparison) -> bool:
    return row.reason_code == Reason.SHARED_LAUNCH_SHIFT


def _shared_launches(rows: list[Comparison]) -> str:
    if not rows:
        return ""
    how = f"{rows[0].verdict} ({percent(rows[0].ratio or 1)})"
    return f"the launches of {len(rows)} small cases together {how}"


def _shown_as(row: Comparison) -> Verdict:
    by_outcome = {Outcome.UNCHECKED: Verdict.UNCHECKED, Outcome.NEW: Verdict.NEW}
    return by_outcome.get(outcome_of(row), row.verdict)


def _unchecked(rows: list[Comparison]) -> Section:
    """Group the cases by their reason, since one cause often affects many of them."""
    groups = defaultdict(list)
    for row in rows:
        groups[_FAILS.get(row.reason_code, ""), row.reason, remedy_for(row)].append(row)
    items: list[list[Line]] = []
    for (lead, why, remedy), own in groups.items():
        named = ", ".join(case_title(vars(row)) for row in own[:_MOST_NAMED])
        more = f", and {len(own) - _MOST_NAMED} more" if own[_MOST_NAMED:] else ""
        items.append([(Quoted(named), more), (f"Why: {lead}", Quoted(why)), (f"Remedy: {remedy}",)])
    return Section("Unchecked", items=items)


def _shifts(rows: list[Comparison]) -> list[Line]:
    lines: list[Line] = []
    for group in moved_together(rows):
        if group.shift and (joint := across_processes(group.rows)):
            ops, verdict = len({row.op for row in group.rows}), group.rows[0].verdict
            what = f"{len(group.rows)} cases of {ops} operators are each about {group.shift}"
            lines.append((f"{what} {verdict}: together {interval(*joint.interval(0.95))}",))
    return lines


def _effects(words: str, rows: list[tuple[Comparison, str]]) -> Section:
    cells: list[list[str]] = [
        [*case_cells(r), percent(r.ratio or 1), Quoted(how)] for r, how in rows
    ]
    return Section(words.capitalize(), ["case", "direction", "time", "how"], cells)


def _time_of_a_new_case(row: Comparison) -> str:
    if not row.candidate_us:
        return Quoted(row.reason)
    return named(kind_of_median(row.device, row.timer), microseconds(row.candidate_us))


def _cases(verdict: Verdict, rows: list[Comparison], most_rows: int | None) -> Section:
    title = _VERDICTS[verdict].capitalize()
    if verdict == Verdict.NEW:
        times = [[*case_cells(row), _time_of_a_new_case(row)] for row in rows]
        return Section(title, ["case", "direction", "time"], times).cut(most_rows)
    if verdict == Verdict.REMOVED:
        return Section(title, ["case", "direction"], [*map(case_cells, rows)]).cut(most_rows)
    if verdict == Verdict.UNCHECKED:
        return _unchecked(rows).cut(most_rows)
    if verdict not in COMPARED:
        failed: list[list[str]] = [[*case_cells(r), Quoted(r.reason)] for r in rows]
        return Section(title, ["case", "direction", "message"], failed).cut(most_rows)
    columns = ["case", "direction", "baseline", "candidate", "change", "interval"]
    columns += ["why"] if any(r.reason_code or r.metric != Metric.TYPICAL for r in rows) else []
    cells = [
        [*case_cells(row), *change_cells(vars(row)), Quoted(row.reason or "")][: len(columns)]
        for row in sorted(rows, key=lambda row: row.ratio or 1, reverse=verdict != Verdict.FASTER)
    ]
    return Section(title, columns, cells).cut(most_rows)
