"""Accumulates the measurements of one case's variants, which take turns in each wave.

This module only decides; it starts no process and reads no clock.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from opbench_probe.base.protocol import PYTEST_GROUP
from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import OutputCheck, Reason, Status
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM, Rules
from opbench_tasks.compare.stopping import rank
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.building import common_timer
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.measurement import Measurement

# With more variants than this, only those that may be the fastest get further waves.
_MOST_WITHOUT_A_RACE = 8


class Contest:
    """Compares the variants of one case with the reference, which is the first of `cases`.

    A variant that fails once is not timed again. With `must_agree`, neither is one whose output
    differs from the reference's.
    """

    def __init__(self, cases: Sequence[Case], rules: Rules, must_agree: bool) -> None:
        self.cases, self.reference, self._must_agree = cases, cases[0], must_agree
        self._rules = rules
        # All these collections are keyed by case id.
        self.trials = {case.case_id: Trial(case, rules, 1, rank) for case in cases[1:]}
        self.timed: dict[str, list[Measurement]] = defaultdict(list)  # One for each wave.
        self.checked: dict[str, Measurement] = {}
        self.ended: dict[str, Measurement] = {}  # The variants that failed or were skipped.
        self.disturbed: dict[str, Measurement] = {}
        self.by_another_timer: dict[str, tuple[Measurement, Measurement]] = {}
        self._crowded_out: set[str] = set()  # The variants that ran out of memory among the others.

    def is_wrong(self, case: Case) -> bool:
        checked = self.checked.get(case.case_id)
        found = checked and checked.against_reference
        return bool(self._must_agree and found and found.output_check == OutputCheck.DIFFERS)

    def without_a_skipped_test(self) -> "Contest | None":
        """If the reference is a skipped pytest test, return a new contest of the other variants.

        A pytest group names no reference, so the next test takes that role, and this contest keeps
        only the skipped test. Otherwise return None.
        """
        ended, rest = self.ended.get(self.reference.case_id), self.cases[1:]
        is_skipped = ended and ended.status == Status.SKIPPED
        if not (is_skipped and rest and PYTEST_GROUP in self.reference.params):
            return None
        self.cases = [self.reference]
        return Contest(rest, self._rules, self._must_agree)

    def next_jobs(self) -> Iterator[Job]:
        """Yield the jobs for the next wave.

        One job times all the undecided variants together, and each variant that ran out of memory
        among the others gets a separate job.
        """
        if self.reference.case_id in self.ended:
            return
        to_beat = self._ratio_to_beat()
        due = [case for case in self.cases[1:] if self._is_open(case, to_beat)]
        together = [case for case in due if case.case_id not in self._crowded_out]
        if together or (not due and not self.timed[self.reference.case_id]):
            yield self._job(together)
        yield from (self._job([case]) for case in due if case not in together)

    def add(self, wave_id: str, job: Job, measurements: Sequence[Measurement]) -> None:
        reference = measurements[0]
        for case, found in zip(job.variants, measurements, strict=True):
            if found.skip_reason == Reason.GPU_DISTURBED:
                self.disturbed[case.case_id] = found
            elif found.skip_reason == Reason.TOO_LARGE and len(job.variants) > 2:
                own = job.variants[1:] if found is reference else [case]
                self._crowded_out |= {one.case_id for one in own}
            elif found.status != Status.OK:
                self.ended[case.case_id] = found
            else:
                self.timed[case.case_id].append(found)
                if found.is_checked:
                    self.checked[case.case_id] = found
                if found is not reference and reference.status == Status.OK:
                    self._weigh(wave_id, case, found, reference)

    @property
    def _is_a_race(self) -> bool:
        return len(self.cases) > _MOST_WITHOUT_A_RACE

    def _is_out(self, case: Case) -> bool:
        return case.case_id in self.ended or self.is_wrong(case)

    def _ratio_to_beat(self) -> float:
        """Return the lowest upper bound on the ratio of any correct variant, or 1 if that is lower.

        A variant whose lower bound is above this cannot be the fastest.
        """
        rows = (self.trials[one.case_id].result for one in self.cases[1:] if not self._is_out(one))
        return min([1, *(row.ratio_high for row in rows if row.ratio_high)])

    def _is_open(self, case: Case, to_beat: float) -> bool:
        if self._is_out(case):
            return False
        trial = self.trials[case.case_id]
        if case.case_id not in self.checked:
            return True
        if not self._is_a_race:
            return trial.can_go_on
        may_win = (trial.result.ratio_low or 0) <= to_beat
        return may_win and (trial.can_go_on or trial.result.waves < WAVES_TO_CONFIRM)

    def _job(self, others: Sequence[Case]) -> Job:
        variants = self.reference, *others
        return Job(
            self.reference,
            tolerance=self._rules.tolerance,
            variants=variants,
            is_preliminary=self._is_a_race and not self.timed[self.reference.case_id],
            unchecked=tuple(n for n, one in enumerate(variants) if one.case_id not in self.checked),
            screened=tuple(n for n, one in enumerate(variants) if not self.timed[one.case_id]),
            uneven=any(self.trials[case.case_id].next_job().uneven for case in others),
            unused_heap=any(m.maps_blocks for one in variants for m in self.timed[one.case_id][:1]),
        )

    def _weigh(self, wave_id: str, case: Case, own: Measurement, reference: Measurement) -> None:
        timer = common_timer(own.timer or "", reference.timer or "")
        pair = _by_timer(own, timer), _by_timer(reference, timer)
        if own.timer != reference.timer:
            self.by_another_timer.setdefault(case.case_id, pair)
        self.trials[case.case_id].add(wave_id, *pair)


def _by_timer(found: Measurement, timer: str) -> Measurement:
    """Return a measurement that holds only the times that `found` has under this timer.

    Memory, first calls and launches are dropped, because variants are expected to differ in them.
    """
    is_its_own = timer == found.timer
    return Measurement(
        Status.OK,
        timer=timer,
        samples_us=found.samples_us if is_its_own else (found.by_other_timers or {})[timer],
        means_us=found.means_us if is_its_own else None,
        shared_cores=found.shared_cores,
        is_of_one_process=found.is_of_one_process,
    )
