"""Summarises a case's outputs for the store, and checks whether they are the same on every call."""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from opbench_probe.base.protocol import CHECKSUM_TOLERANCE
from opbench_probe.checking.poison import FILLER, fresh_memory
from opbench_probe.checking.values import crc_of, numbers_of, pieces_of, tensor_of
from opbench_probe.messages.inspecting import Facts, OutputSummary
from opbench_probe.runtime.results import leaves_of
from opbench_probe.runtime.tensors import describe_inputs, tensors_in
from opbench_probe.runtime.workload import Call, Workload
from opbench_probe.workloads.backward import weights_for

# New memory gets a different byte in each call, to reveal unwritten outputs.
_FILLERS = (0x00, FILLER)


class Outputs:
    def __init__(self, work: Workload) -> None:
        self._work = work
        self._takes: list[list[OutputSummary]] = []
        self._known: dict[tuple[str, int], OutputSummary] = {}  # By dtype and shape, and CRC.

    def take(self, call: Call) -> object:
        work = self._work
        if work.rewind:
            work.rewind()
        work.reset()
        for seed in work.seeds:
            if seed.layout == torch.strided:
                seed.copy_(weights_for(seed.numel()).view(seed.shape))
        with fresh_memory(_FILLERS[len(self._takes)], work.device):
            result = call()
        # If the call returns no tensor but writes to its inputs, summarise those instead.
        tensors = tensors_in([*map(tensor_of, leaves_of(result))])
        tensors = tensors or (tensors_in(work.benchmark) if work.restore else [])
        self._takes.append([*map(self._summary, tensors)])
        return result

    def describe(self, facts: Facts) -> None:
        while len(self._takes) < len(_FILLERS):
            self.take(self._work.call)
        unique = getattr(self._work.benchmark, "opbench_check_values", True)
        first, second = self._takes
        if len(first) == len(second):
            facts.outputs = [
                replace(
                    one,
                    form=one.form if one.form == two.form else None,
                    nans=min(one.nans, two.nans),
                    varies=self._work.random or not (unique and _alike(one, two)),
                )
                for two, one in zip(first, second)
            ]

    def _summary(self, tensor: torch.Tensor) -> OutputSummary:
        numbers = numbers_of(tensor.int_repr() if tensor.is_quantized else tensor)
        flat, form = numbers.cpu().contiguous().view(-1), describe_inputs([tensor])
        if (key := (form, crc_of(flat))) not in self._known:
            nans, checksum, start = 0, 0.0, 0
            for [piece] in pieces_of(flat):
                sizes = piece.double().abs()
                nans += int(sizes.isnan().sum())
                weights = weights_for(len(piece), start)
                checksum += float(sizes.nan_to_num_(0, 0, 0).mul_(weights).sum())
                start += len(piece)
            self._known[key] = OutputSummary(form, nans, checksum)
        return self._known[key]


def _alike(one: OutputSummary, two: OutputSummary) -> bool:
    close = math.isclose(one.checksum, two.checksum, rel_tol=CHECKSUM_TOLERANCE)
    return close and (one.form, one.nans) == (two.form, two.nans)
