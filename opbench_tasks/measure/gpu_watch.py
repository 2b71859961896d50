"""Drops the rounds in which a GPU was throttled, and a case that shared it with other work."""

import math
import statistics
import time
from dataclasses import replace

from opbench_tasks.measure.cards import Card, visible_cards
from opbench_tasks.measure.measurement import Measurement

_COOL_DOWN_S = 0.5
# Looking for others' work takes a second, so an answer holds for a while.
_IDLE_HOLDS_S, _DOUBT_HOLDS_S = 60, 15
_looks: dict[str, tuple[float, int, bool]] = {}  # By card: when, its outsiders, and if it was busy.


class GpuWatch:
    """Looks at the GPU, if the case runs on one. Its clocks would fall during any wait."""

    def __init__(self, on_cuda: bool, probes: int) -> None:
        self._card, self._probes = next(iter(visible_cards() if on_cuda else ()), None), probes
        self._clocks_mhz: list[int] = []
        self.disturbances: list[str] = []

    def accepts_round(self) -> bool:
        """It never waits."""
        if self._card is None:
            return True
        state = self._card.state()
        if why := state.disturbance():
            self.disturbances.append(why)
        else:
            self._clocks_mhz.append(state.mhz)
        return not why

    def accepts_case(self) -> bool:
        """Ask after the last round. It may wait, to see others' work or to let the card cool."""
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
    """An idle context or an MPS server disturbs nothing, and a container may hide a busy one."""
    at_s, seen, is_busy = _looks.get(card.uuid, (-math.inf, 0, False))
    holds_s = _DOUBT_HOLDS_S if outsiders or is_busy else _IDLE_HOLDS_S
    if outsiders > seen or time.monotonic() > at_s + holds_s:
        is_busy = card.is_busy()
        _looks[card.uuid] = time.monotonic(), outsiders, is_busy
    return is_busy
