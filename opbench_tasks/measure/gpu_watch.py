"""Rejects the timings that were taken while a GPU was throttled or used by another process."""

import math
import statistics
import time
from dataclasses import replace

from opbench_tasks.measure.cards import Card, visible_cards
from opbench_tasks.measure.measurement import Measurement

_COOL_DOWN_S = 0.5
# Checking for other processes' load takes a second, so the result is cached for this long.
_IDLE_HOLDS_S, _DOUBT_HOLDS_S = 60, 15
# By GPU UUID: the time of the last check, the number of other processes, and whether the GPU was
# busy.
_looks: dict[str, tuple[float, int, bool]] = {}


class GpuWatch:
    """Watches the GPU for throttling and for other processes while one case is timed.

    If the case does not run on CUDA, every round is accepted.
    """

    def __init__(self, on_cuda: bool, probes: int) -> None:
        self._card, self._probes = next(iter(visible_cards() if on_cuda else ()), None), probes
        self._clocks_mhz: list[int] = []
        self.disturbances: list[str] = []

    def accepts_round(self) -> bool:
        """Return whether the GPU is unthrottled after a round of timing, and record its clock.

        This never sleeps, because an idle GPU would lower its clock before the next round.
        """
        if self._card is None:
            return True
        state = self._card.state()
        if why := state.disturbance():
            self.disturbances.append(why)
        else:
            self._clocks_mhz.append(state.mhz)
        return not why

    def accepts_case(self) -> bool:
        """Return whether the case had the GPU to itself.

        Call this after the last round, since it may sleep to detect other processes' load or to let
        the GPU cool.
        """
        if self._card is None:
            return True
        if self.disturbances:
            time.sleep(_COOL_DOWN_S)
        if is_shared := _is_shared(self._card, max(0, self._card.processes() - self._probes)):
            self.disturbances += ["another process uses the GPU"] * max(1, len(self._clocks_mhz))
        return not is_shared

    def annotate(self, measurement: Measurement) -> Measurement:
        if self._card is None:
            return measurement
        mhz = statistics.median(self._clocks_mhz or [0]) or None
        return replace(measurement, gpu_mhz=mhz, dropped_rounds=len(self.disturbances))


def _is_shared(card: Card, outsiders: int) -> bool:
    """Return whether another process is putting load on the GPU.

    The number of other processes, `outsiders`, only decides how often the load is checked: an idle
    context or an MPS server does no harm, and a container may hide a busy process.
    """
    at_s, seen, is_busy = _looks.get(card.uuid, (-math.inf, 0, False))
    holds_s = _DOUBT_HOLDS_S if outsiders or is_busy else _IDLE_HOLDS_S
    if outsiders > seen or time.monotonic() > at_s + holds_s:
        is_busy = card.is_busy()
        _looks[card.uuid] = time.monotonic(), outsiders, is_busy
    return is_busy
