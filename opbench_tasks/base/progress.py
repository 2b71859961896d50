"""Shows on standard error how many cases have been timed, and estimates the time left."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_LINE_EVERY_S = 10


class CaseProgress:
    """Shows progress as a bar on a terminal, and as an occasional line of text in a log."""

    def __init__(self, title: str, total: int, shown: bool = True) -> None:
        self._title, self._total, self._done = title, total, 0
        self._first_at = self._printed_at = time.monotonic()
        self._console = Console(
            stderr=True, markup=False, highlight=False, soft_wrap=True, quiet=not shown
        )
        # A refresh thread would disturb the timing, so the bar is redrawn only between cases.
        self._bar = Progress(
            BarColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task(f"{title}: starting probes", total=total)
        self._bar.start()
        if self._bar.disable and total:
            self._console.print(f"{title}: starting probes")

    def advance(self) -> None:
        self._done += 1
        line = f"{self._title}: {self._done}/{self._total} cases"
        # The first case includes starting the probes, so the estimate leaves it out.
        if self._done == 1:
            self._first_at = time.monotonic()
        elif self._done < self._total:
            each_s = (time.monotonic() - self._first_at) / (self._done - 1)
            left_s = each_s * (self._total - self._done)
            line += f", about {timedelta(seconds=round(left_s))} left"
        self._bar.update(self._task, completed=self._done, description=line, refresh=True)
        due = time.monotonic() - self._printed_at > _LINE_EVERY_S or self._done == self._total
        if due and self._bar.disable:
            self._console.print(line)
            self._printed_at = time.monotonic()

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
