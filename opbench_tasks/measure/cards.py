"""This machine's NVIDIA GPUs, as NVML shows them."""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynvml

_THROTTLES = {
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "a hardware slowdown",
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown: "heat",
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: "heat",
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "the power brake",
}
# Any large product meets the power cap, so that counts only once it takes a quarter of the clock.
_LOWEST_CLOCK = 0.75
_MASK_WORDS, _WORD_BITS = 16, 64


@dataclass(frozen=True)
class CardState:
    """Zero stands for what the driver does not tell."""

    mhz: int
    most_mhz: int
    throttles: int
    processes: int

    def disturbance(self, own_processes: int) -> str | None:
        # They are counted, since in a container NVML knows processes by other ids than we do.
        if self.processes > own_processes:
            return "another process uses the GPU"
        for bit, cause in _THROTTLES.items():
            if self.throttles & bit:
                return f"the GPU is throttled by {cause}"
        capped = self.throttles & pynvml.nvmlClocksThrottleReasonSwPowerCap
        if capped and self.mhz < _LOWEST_CLOCK * self.most_mhz:
            return f"the GPU's power cap holds it at {self.mhz} MHz"
        return None


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    cores: frozenset[int]  # Those of its NUMA node; none if that is unknown.

    def state(self) -> CardState:
        ask, clock = functools.partial(_ask, self.index), pynvml.NVML_CLOCK_SM
        return CardState(
            mhz=ask(pynvml.nvmlDeviceGetClockInfo, clock) or 0,
            most_mhz=ask(pynvml.nvmlDeviceGetMaxClockInfo, clock) or 0,
            throttles=ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0,
            processes=len(ask(pynvml.nvmlDeviceGetComputeRunningProcesses) or ()),
        )


@functools.cache
def all_cards() -> list[Card]:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:  # There is no driver.
        return []
    uuids = {index: _ask(index, pynvml.nvmlDeviceGetUUID) for index in range(count)}
    return [Card(index, uuid, _cores_near(index)) for index, uuid in uuids.items() if uuid]


def visible_cards() -> list[Card]:
    """Return the cards that CUDA_VISIBLE_DEVICES names, by number or by the start of a UUID."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "GPU-").replace(" ", "").split(",")
    return [
        card
        for name in names
        for card in all_cards()
        if name == str(card.index) or (name and card.uuid.startswith(name))
    ]


def _cores_near(index: int) -> frozenset[int]:
    words = _ask(index, pynvml.nvmlDeviceGetCpuAffinity, _MASK_WORDS) or ()
    mask = sum(word << (_WORD_BITS * place) for place, word in enumerate(words))
    return frozenset(core for core in range(mask.bit_length()) if mask >> core & 1)


def _ask(index: int, query: Callable[..., Any], *arguments: int) -> Any:
    with suppress(pynvml.NVMLError):  # Virtual and consumer cards refuse some queries.
        return query(pynvml.nvmlDeviceGetHandleByIndex(index), *arguments)
    return None
