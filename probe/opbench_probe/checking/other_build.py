"""Uses the baseline build as a check's reference.

The baseline runs in another probe, and the parent process relays the requests and replies.
"""

from __future__ import annotations

import base64
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from opbench_probe.checking.instance import Observation
from opbench_probe.checking.values import Values, crc_of, raw
from opbench_probe.messages.checking import FetchValues, Observe, Observed, Run, TimeRepeats
from opbench_probe.messages.wire import Request

_PIECE = 1 << 20  # The number of elements in one message.


class OtherBuild:
    def __init__(self, ask: Callable[[Request[Any]], Any]) -> None:
        self._ask = ask

    def observe(self, run: Run, like: Observation | None = None) -> Observation:
        """Have the other probe make a call, and fetch its results.

        A tensor is not transferred if `like` already has one with the same bytes.
        """
        about: Observed = self._ask(Observe(run))
        known = (
            {(v.label.form, len(v.flat), crc_of(v.flat)): v.flat for v in like.values}
            if like
            else {}
        )
        values = []
        for number, (label, crc) in enumerate(zip(about.labels, about.crcs)):
            count = torch.Size(label.shape).numel()
            if (flat := known.get((label.form, count, crc))) is None:
                flat = torch.empty(count, dtype=getattr(torch, label.dtype), device="cpu")
                for start in range(0, count, _PIECE):
                    text = self._ask(FetchValues(number, start, start + _PIECE))
                    raw(flat[start : start + _PIECE])[:] = base64.b64decode(text)
            values.append(Values(label, flat))
        return Observation(about, values)

    def gain_from_repeats(self, number: int) -> float:
        return float(self._ask(TimeRepeats(number)))


def to_send(observation: Observation) -> Observed:
    return replace(observation.about, crcs=[crc_of(one.flat) for one in observation.values])


def piece_to_send(observation: Observation, request: FetchValues) -> str:
    piece = observation.values[request.label].flat[request.start : request.stop].cpu()
    return base64.b64encode(raw(piece)).decode()
