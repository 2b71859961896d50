"""Queries this machine's NVIDIA GPUs through NVML."""

import functools
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynvml

# NVML's throttle reasons, given as bits because their names vary between pynvml versions.
_THROTTLES = {0x08: "a hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "the power brake"}
_POWER_CAP = 0x04
# Drivers before 535 have only the second function, which is deprecated in later drivers.
_REASONS = "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"
# NVML averages the load over a period of between a sixth of a second and one second.
_LONGEST_SAMPLE_S, _BUSY_PERCENT = 1.1, 5
EXCLUSIVE = "the GPU's compute mode admits only one process: run nvidia-smi --compute-mode=DEFAULT"
# Any large matrix product reaches the power cap, so the cap counts as a disturbance only when it
# lowers the clock below this share of the maximum.
_LOWEST_CLOCK = 0.75
_MASK_WORDS, _WORD_BITS = 16, 64


@dataclass(frozen=True)
class CardState:
    """A GPU's current and maximum clock and its throttle bits. Unreported values are zero."""

    mhz: int
    most_mhz: int
    throttles: int

    def disturbance(self) -> str | None:
        for bit, cause in _THROTTLES.items():
            if self.throttles & bit:
                return f"the GPU is throttled by {cause}"
        capped = self.throttles & _POWER_CAP
        if capped and self.mhz < _LOWEST_CLOCK * self.most_mhz:
            return f"the GPU's power cap holds it at {self.mhz} MHz"
        return None


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    cores: frozenset[int]  # The CPU cores of the GPU's NUMA node; empty if that is unknown.

    def state(self) -> CardState:
        ask, clock = functools.partial(_ask, self.index), pynvml.NVML_CLOCK_SM
        reasons = (ask(getattr(pynvml, name)) for name in _REASONS if hasattr(pynvml, name))
        return CardState(
            mhz=ask(pynvml.nvmlDeviceGetClockInfo, clock) or 0,
            most_mhz=ask(pynvml.nvmlDeviceGetMaxClockInfo, clock) or 0,
            throttles=next((bits for bits in reasons if bits is not None), 0),
        )

    def processes(self) -> int:
        running = _ask(self.index, pynvml.nvmlDeviceGetComputeRunningProcesses) or ()
        return len({process.pid for process in running})

    def is_busy(self) -> bool:
        """Wait about a second without using the GPU, and return whether it was still under load.

        Inside a container, this load is the only sign of other processes that use the GPU.
        """
        time.sleep(_LONGEST_SAMPLE_S)
        load = _ask(self.index, pynvml.nvmlDeviceGetUtilizationRates)
        return bool(load and load.gpu > _BUSY_PERCENT)

    def is_exclusive(self) -> bool:
        return bool(_ask(self.index, pynvml.nvmlDeviceGetComputeMode))  # The default mode is 0.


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


def is_refused_a_context(error: str) -> bool:
    return "busy or unavailable" in error and any(
        card.is_exclusive() for card in visible_cards()[:1]
    )


def _cores_near(index: int) -> frozenset[int]:
    words = _ask(index, pynvml.nvmlDeviceGetCpuAffinity, _MASK_WORDS) or ()
    mask = sum(word << (_WORD_BITS * place) for place, word in enumerate(words))
    return frozenset(core for core in range(mask.bit_length()) if mask >> core & 1)


def _ask(index: int, query: Callable[..., Any], *arguments: int) -> Any:
    with suppress(pynvml.NVMLError):  # Virtual and consumer cards refuse some queries.
        return query(pynvml.nvmlDeviceGetHandleByIndex(index), *arguments)
    return None
