"""A wave whose times are invented, for tests of what is made of them."""

import itertools

from opbench_tasks.measure.dealing import Timed

_numbers = itertools.count()


class InventedWave:
    """`measure` gives a case's measurements. Unless it `forks`, each wave has new interpreters."""

    def __init__(self, measure, probe=None, forks=False):
        self.measure, self._probe, self._forks = measure, probe, forks
        self.generations = 0
        self.renew(True)

    def renew(self, interpreters, on_devices=False):
        self.generations += interpreters
        self.id = f"{self.generations}.{next(_numbers)}" if self._forks else str(next(_numbers))

    def measure_each(self, jobs, is_wanted=bool):
        for job in filter(is_wanted, jobs):
            yield Timed(job, self.measure(job.case), 1)

    def probe(self, file=None):
        return self._probe

    def close(self):
        pass

    def has_probes_for(self, job):
        return False
