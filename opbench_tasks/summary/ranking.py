"""What `opbench rank` and `opbench time` print."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from opbench_probe.messages.checking import OTHER_WORK
from opbench_tasks.base.cases import TO_EXCLUDE
from opbench_tasks.base.document import Line, Quoted, Section, Summary
from opbench_tasks.base.verdicts import OutputCheck, Verdict
from opbench_tasks.base.wording import count, microseconds, size, speed_up
from opbench_tasks.compare.overall import Ratio, geometric_mean
from opbench_tasks.compare.ranked import Ranked, fastest_right
from opbench_tasks.compare.ranking import Ranking
from opbench_tasks.summary.render import sentence, with_commas
from opbench_tasks.summary.times import kind_of_median, named

_FAULTS = Verdict.WRONG, Verdict.FAILED
_CHECKED = OutputCheck.SAME, OutputCheck.FORM_ONLY
_MOST_IN_THE_TITLE = 4


def summarise_ranking(ranking: Ranking, are_statements: bool = False) -> Summary:
    is_of_one_case = len({(row.case_name, row.direction) for row in ranking.rows}) == 1
    rows = [row for row in ranking.rows if row.verdict != Verdict.SKIPPED]
    by_op, by_variant = defaultdict(list), defaultdict(list)
    for row in rows:
        by_op[row.op].append(row)
        if row.variant != row.reference:
            by_variant[row.op, row.variant].append(row)
    sections = [_table(op, own, are_statements) for op, own in by_op.items()]
    if by_variant and not (are_statements or is_of_one_case):
        sections.append(_means(by_variant))
    faults = [
        row for row in rows if row.verdict in _FAULTS and not _is_wrong_only_in_another_case(row)
    ]
    said = [[*_where(r, are_statements), Quoted(r.reason or r.output_change)] for r in faults]
    columns = [*([] if are_statements else ["case"]), "direction", "variant", "how"]
    sections.append(Section("Wrong or failing", columns, said))
    differing = [r for r in rows if are_statements and r.output_check == OutputCheck.DIFFERS]
    said = [[*_where(r, are_statements), Quoted(r.output_change)] for r in differing]
    sections.append(Section("Results that differ", columns, said))
    broken: list[list[str]] = [[Quoted(f.file), Quoted(f.error)] for f in ranking.broken_files]
    sections.append(Section("Files that failed to import", ["file", "error"], broken))
    skipped = Counter(row.reason for row in ranking.rows if row.verdict == Verdict.SKIPPED)
    footer: list[Line] = [(f"Skipped {n}: ", Quoted(why)) for why, n in skipped.items()]
    timers = {
        (row.case_name, row.direction): row.timer for row in rows if row.variant == row.reference
    }
    for row in (r for r in rows if r.timer not in (None, timers.get((r.case_name, r.direction)))):
        where = " ".join(_where(row, are_statements))
        footer.append((Quoted(where), ": ", Quoted(row.reason)))
    footer += [(TO_EXCLUDE,)] if broken else []
    footer.append(
        (
            "Intervals are 95%. Torch ",
            Quoted(ranking.torch_version),
            " on ",
            Quoted(ranking.testbed),
        )
    )
    title = [*_title(ranking, by_variant, len(by_op) > 1, are_statements)]
    return Summary(sentence(with_commas(title)), [], [s for s in sections if s], footer)


def _title(
    ranking: Ranking,
    by_variant: dict[tuple[str, str], list[Ranked]],
    has_ops: bool,
    are_statements: bool,
) -> Iterator[Line]:
    if ranking.interrupted:
        yield ("Interrupted",)
    if ranking.broken_files:
        yield (f"{count(len(ranking.broken_files), 'file')} failed to import",)
    if are_statements and any(row.output_check == OutputCheck.DIFFERS for row in ranking.rows):
        yield ("the results differ",)
    lines: list[Line] = []
    ops = dict.fromkeys(op for op, _ in by_variant)
    bests = [(op, fastest_right([row for row in ranking.rows if row.op == op])) for op in ops]
    in_order = sorted(
        by_variant.items(), key=lambda pair: (not _fault(pair[1]), not _unchecked_note(pair[1]))
    )
    if len(ops) == 1:  # Otherwise the faults come first, since not all lines may fit.
        in_order.sort(key=lambda pair: pair[0] not in bests)
    for op, best in bests if len(ops) == 1 else ():
        if best and (op, best) not in by_variant:
            rivals = [geometric_mean(own) for own in by_variant.values() if not _fault(own)]
            if any(one.ratio < 1 for one in rivals if one):
                yield Quoted(best), " is the fastest that is known to be right"
            else:
                yield Quoted(best), _is_fastest(all((r.ratio_low or 1) > 1 for r in rivals if r))
    for (op, variant), own in in_order:
        name = Quoted(f"{op}'s {variant}" if has_ops else variant)
        if fault := _fault(own):
            lines.append((name, " is wrong" if fault == Verdict.WRONG else " fails"))
        elif mean := geometric_mean(own):
            is_sure = (mean.ratio_high or 1) < 1
            is_it = f"{_is_fastest(is_sure)}:" if (op, variant) in bests else " is"
            gain = name, f"{is_it} {speed_up(mean.ratio)} as fast as ", Quoted(own[0].reference)
            lines.append((*gain, *_unchecked_note(own)))
    yield from lines[:_MOST_IN_THE_TITLE]
    if lines[_MOST_IN_THE_TITLE:]:
        gaps = sum(bool(_unchecked_note(own)) for _, own in in_order[_MOST_IN_THE_TITLE:])
        unchecked = f" ({gaps} not fully checked)" if gaps else ""
        yield (f"and {len(lines) - _MOST_IN_THE_TITLE} more{unchecked}",)
    references = [row for row in ranking.rows if row.variant == row.reference]
    if failed := sum(row.verdict == Verdict.FAILED for row in references):
        yield (f"{count(failed, 'reference' if by_variant else 'case')} failed",)
    timed = [row for row in references if row.time_us]
    if not (by_variant and timed):
        if timed and timed[0].variant and (are_statements or timed[0].case_name == timed[0].op):
            first = timed[0]
            kind = kind_of_median(first.device, first.timer)
            takes = f" takes {microseconds(first.time_us or 1)}"
            yield Quoted(first.variant), f"{takes} ({kind})" if kind else takes
        else:
            yield (
                f"{count(len(timed), 'case')} timed{', with no variant to rank' if timed else ''}",
            )


def _is_fastest(is_sure: bool) -> str:
    return " is the fastest" if is_sure else " may be the fastest"


def _table(op: str, rows: list[Ranked], are_statements: bool) -> Section:
    is_ranked = any(row.variant != row.reference for row in rows)
    columns = ["case", "direction", "statement" if are_statements else "variant", "time"]
    columns += ["speed-up", "interval", "verdict"] if is_ranked else ["interval"]
    columns += ["peak memory", "output"] if is_ranked else ["peak memory"]
    lines, last = [], None
    for row in sorted(rows, key=lambda row: row.direction != "forward"):
        place = row.case_name, row.direction
        cells = (
            [Quoted(row.case_name.removeprefix(f"{op}_")), row.direction]
            if place != last
            else ["", ""]
        )
        time = microseconds(row.time_us) if row.time_us else ""
        cells += [Quoted(row.variant), named(kind_of_median(row.device, row.timer), time)]
        if is_ranked:
            is_reference = row.verdict == Verdict.REFERENCE
            cells += ["", ""] if is_reference else _speed_up(row)
            cells.append(row.verdict)
        else:
            ends = [microseconds(time) for time in (row.time_low_us, row.time_high_us) if time]
            cells.append(" to ".join(ends) if row.time_us else row.verdict)
        cells.append("" if row.peak_bytes is None else size(row.peak_bytes))
        lines.append([*cells, _output(row, are_statements)][: len(columns)])
        last = place
    is_nameless = all(row.case_name == op for row in rows)
    if (are_statements or is_nameless) and len({row.device for row in rows}) == 1:
        columns, lines = columns[1:], [line[1:] for line in lines]
    return Section("Times" if are_statements else Quoted(op), columns, lines)


def _means(by_variant: dict[tuple[str, str], list[Ranked]]) -> Section:
    lines: list[list[str]] = []
    for (op, variant), rows in by_variant.items():
        for direction in dict.fromkeys(sorted((row.direction for row in rows), reverse=True)):
            own = [row for row in rows if row.direction == direction]
            mean, cells = geometric_mean(own), [Quoted(op), Quoted(variant), direction]
            if (fault := _fault(rows)) or not mean:
                lines.append([*cells, "", fault or "", ""])
            else:
                lines.append([*cells, str(mean.cases), *_speed_up(mean)])
    columns = ["operator", "variant", "direction", "cases", "speed-up", "interval"]
    return Section("Geometric means", columns, lines)


def _speed_up(row: Ratio) -> list[str]:
    ends = [speed_up(ratio) for ratio in (row.ratio_high, row.ratio_low) if ratio]
    return [speed_up(row.ratio) if row.ratio else "", " to ".join(ends)]


def _output(row: Ranked, are_statements: bool) -> str:
    if row.variant == row.reference or not (row.output_check or row.output_change):
        return ""
    what = "outputs and gradients" if row.direction == "backward" else "outputs"
    error = "" if row.largest_error is None else f", largest error {row.largest_error:.2g}"
    if row.relative_error and (
        row.tolerance is not None or row.output_check == OutputCheck.DIFFERS
    ):
        error += f", relative error {row.relative_error:.2g}"
    stated = "" if row.tolerance is None else f", tolerance {row.tolerance:g}"
    if row.output_check == OutputCheck.DIFFERS:
        return f"{'another result' if are_statements else f'{what} do not agree'}{error}{stated}"
    if row.output_check == OutputCheck.SAME:
        agree = f"{what} agree{error if row.largest_error else ' exactly'}{stated}"
        return f"{agree}; {row.output_change}" if row.output_change else agree
    how = "values not compared" if row.output_check == OutputCheck.FORM_ONLY else "not checked"
    return f"{how}: {row.output_change}"


def _where(row: Ranked, are_statements: bool) -> list[str]:
    cells = [Quoted(row.case_name), row.direction, Quoted(row.variant)]
    return cells[1:] if are_statements else cells


def _fault(rows: list[Ranked]) -> Verdict | None:
    return next((fault for fault in _FAULTS if any(row.verdict == fault for row in rows)), None)


def _unchecked_note(rows: list[Ranked]) -> Line:
    """Say why a variant's outputs were not checked in full, if they were not."""
    timed = [row for row in rows if row.time_us and row.output_check != OutputCheck.DIFFERS]
    if missed := [row for row in timed if row.output_check not in _CHECKED]:
        if missed[0].output_gap == OTHER_WORK:
            return (f" ({OTHER_WORK})",)
        return " (not checked: ", Quoted(missed[0].output_change or "it had no turn"), ")"
    notes = [row.output_change for row in timed if row.output_change]
    return (" (not fully checked: ", Quoted(notes[0]), ")") if notes else ()


def _is_wrong_only_in_another_case(row: Ranked) -> bool:
    return row.verdict == Verdict.WRONG and row.output_check != OutputCheck.DIFFERS
