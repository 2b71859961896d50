"""The trial of one variant against its case's reference, in one build."""

from dataclasses import replace

from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.stopping import QuickTrial, confirm
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.outputs import OutputCheck

_AT_ONCE = QuickTrial(above=float("inf"), below=float("inf"))


class VariantTrial(Trial):
    """A case with no other variant is timed beside itself, for its time alone."""

    sides_share_interpreters = True

    def __init__(self, case: Case, reference: Case, rules: Rules, must_agree: bool) -> None:
        super().__init__(case, rules, 1, _AT_ONCE if case == reference else confirm)
        self.baseline_case, self._must_agree = reference, must_agree
        self.checked: tuple[Measurement, Measurement] | None = None  # Its own, the reference's.

    @property
    def is_wrong(self) -> bool:
        differs = self.checked and self.checked[0].output_check == OutputCheck.DIFFERS
        return bool(differs and self._must_agree)

    def first_failure(self, side: str) -> str | None:
        failures = filter(None, [*self._failures[side], self.shared_failure.get(side)])
        return next((f"{one.status}: {one.error}" for one in failures), None)

    def has_used_up(self, wave_id: str) -> bool:
        return False

    def next_job(self) -> Job:
        return replace(super().next_job(), inspect=not self.checked, of_variants=True)

    def add(
        self, wave_id: str, candidate: Measurement, baseline: Measurement | None = None
    ) -> None:
        assert baseline
        if not self.checked and candidate.status == baseline.status == Status.OK:
            self.checked = candidate, baseline
        # Variants are meant to differ in these. A ranking is of their kernels' times.
        own, other = (
            replace(one, output_check=None, peak_bytes=None, first_call_us=None, launches_us=None)
            for one in (candidate, baseline)
        )
        super().add(wave_id, own, other)
        if self.is_wrong:
            self.close(Verdict.WRONG)
