"""Drops the rounds in which a GPU was throttled, or used by another process."""

import statistics
import time
from dataclasses import replace

from opbench_tasks.measure.cards import visible_cards
from opbench_tasks.measure.measurement import Measurement

_COOL_DOWN_S = 0.1


class GpuWatch:
    """Looks at the GPU after each round, if the case runs on one."""

    def __init__(self, on_cuda: bool, probes: int) -> None:
        self._card, self._probes = next(iter(visible_cards() if on_cuda else ()), None), probes
        self._clocks_mhz: list[int] = []
        self.disturbances: list[str] = []

    def accepts_round(self) -> bool:
        if self._card is None:
            return True
        state = self._card.state()
        if why := state.disturbance(self._probes):
            self.disturbances.append(why)
            time.sleep(_COOL_DOWN_S)
        else:
            self._clocks_mhz.append(state.mhz)
        return not why

    def annotate(self, measurement: Measurement) -> Measurement:
        if self._card is None:
            return measurement
        mhz = statistics.median(self._clocks_mhz or [0]) or None
        return replace(measurement, gpu_mhz=mhz, dropped_rounds=len(self.disturbances))
