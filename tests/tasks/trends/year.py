"""Nights of series that stay, step, step and revert, or creep, on a noisy machine.

Only the timings are invented. Trials, baselines, the ledger, levels and reports are real.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

import opbench
from opbench_tasks.base.cases import Case
from opbench_tasks.compare.rules import Rules
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.trends.pairs import compact_pairs
from tests.tasks.track.world import World

CREEP_A_NIGHT = 1.02 ** (1 / 30)
_PROCESS_SD, _INSTALLATION_SD, _MACHINE_SD = 0.015, 0.0035, 0.1
_STEPS_A_NIGHT, _REVERTS_A_NIGHT = 1 / 60, 1 / 5


class Year(World):
    hours_apart = 24

    def __init__(self, folder, kinds, each):
        names = [f"{kind}:{number}" for kind in kinds for number in range(each)]
        self.cases = {n: Case(n, n, n, "cpu", "forward", "short", {}, "f.py", n) for n in names}
        super().__init__(folder)
        self.settings = self.settings.model_copy(update={"compare": Rules()})
        self.named = {}  # By case: the night on which a summary first named it as creeping,
        self.alerted = {}  # and in an alert that no step explains.
        self._stepped_up = {}  # By case: a text between the ids of the runs around its last rise.
        self._draw, self._weather, self._pending = np.random.default_rng(0), 1, {}
        self._installed = defaultdict(lambda: self._draw.normal(0, _INSTALLATION_SD))

    def live(self, nights):
        for night in range(nights):
            if night:
                self.change(**{name: self._next(name) for name in self.cases})
            self._weather = np.exp(self._draw.normal(0, _MACHINE_SD))
            report = self.night()
            if night % 5 == 0:
                list(compact_pairs(self.store))
            for creep in report.creeps:
                self.named.setdefault(creep.case_id, night)
            for case in (case for alert in report.alerts for case in alert.cases):
                if case.good_run >= self._stepped_up.get(case.case_id, ""):
                    self.alerted.setdefault(case.case_id, night)
        return report

    def coverage(self):
        """Give each level but the first its truth, and say whether its interval covers that."""
        levels = opbench.levels(self.store.location).query("build_id != '0'")
        truth = [self.builds[int(row.build_id)][row.case_id] / 100 for row in levels.itertuples()]
        return levels.assign(covers=(levels.level_low <= truth) & (truth <= levels.level_high))

    def _next(self, name):
        time_us = self._after_a_night(name)
        if time_us > 1.01 * self.builds[-1][name]:
            self._stepped_up[name] = f"{max(self.runs)}+"
        return time_us

    def _after_a_night(self, name):
        time_us = self.builds[-1][name] * (CREEP_A_NIGHT if "creeping" in name else 1)
        if name in self._pending and self._draw.random() < _REVERTS_A_NIGHT:
            return time_us / self._pending.pop(name)
        if ("step" in name or "revert" in name) and self._draw.random() < _STEPS_A_NIGHT:
            step = self._draw.choice([0.8, 1.07, 1.2, 1.5])
            if "revert" in name:
                self._pending[name] = step * self._pending.get(name, 1)
            return time_us * step
        return time_us

    def _measure(self, build, case, spell=1):
        errors = self._installed[build, case.case_id] + self._draw.normal(0, _PROCESS_SD, (4, 1))
        times_us = self.builds[build][case.case_id] * self._weather * np.exp(errors)
        found = Measurement("ok", samples_us=times_us.tolist())
        growth = CREEP_A_NIGHT**build if "growing" in case.case_id else 1
        return replace(found, peak_bytes=int(1e7 * growth))
