"""Collects the variants that disagree with their reference, and the outputs left unchecked."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from opbench_probe.messages.checking import NO_NUMBERS, Agreement
from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import OutputCheck, Urgency
from opbench_tasks.base.wording import count
from opbench_tasks.compare.agreement import fault_in_words
from opbench_tasks.store.records import CoverageGap
from opbench_tasks.track.pool_run import PoolRun


class OutputChecks:
    def __init__(self, disagreements: Mapping[str, str]) -> None:
        self.disagreements = {**disagreements}  # By case.
        self._gaps: list[tuple[str, Agreement]] = []  # With the case's name.

    def add(self, case: Case, against_reference: Agreement | None) -> None:
        if against_reference and against_reference.output_check == OutputCheck.DIFFERS:
            self.disagreements[case.case_id] = fault_in_words(against_reference)
        elif against_reference and against_reference.cause:
            self._gaps.append((case.case_name, against_reference))

    def coverage_gaps(self, pool_run: PoolRun) -> Iterator[CoverageGap]:
        """Yield a coverage gap for each cause that has kept outputs from being checked."""
        rows = (one.row for own in pool_run.comparisons.values() for one in own.values())
        by_cause: dict[str | None, dict[str, Agreement]] = defaultdict(dict)
        for name, gap in [
            *self._gaps,
            *((r.case_name, r.output_gap) for r in rows if r.output_gap),
        ]:
            by_cause[gap.cause][name] = gap
        for cause, gaps in by_cause.items():
            name, first = next(iter(gaps.items()))
            urgency = Urgency.CLEAR if cause == NO_NUMBERS else Urgency.KNOWN
            yield CoverageGap(
                what=f"some outputs not checked ({cause})",
                why=f"{count(len(gaps), 'case')}, such as {name}: {first.words}",
                urgency=Urgency.LOOK if any(gap.is_own_fault for gap in gaps.values()) else urgency,
            )
