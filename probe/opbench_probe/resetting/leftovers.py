"""Detects side effects of a call that would affect another variant or the rest of a script."""

from __future__ import annotations

import cProfile
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch

from opbench_probe.base.protocol import digest
from opbench_probe.importing.uses import is_standard
from opbench_probe.resetting.restoring import has_other_tensors, snapshots_of, version_of
from opbench_probe.resetting.state import State
from opbench_probe.resetting.switches import Switches
from opbench_probe.runtime.workload import Workload


class Surroundings:
    """A snapshot of the environment variables, `sys.path` and torch's global settings."""

    def __init__(self) -> None:
        self._values, self._switches = self._read(), Switches()

    def are_unchanged(self) -> bool:
        return self._values == self._read() and self._switches.are_unchanged()

    @staticmethod
    def _read() -> object:
        return variables(), import_path(), torch.get_num_threads()


class BeforeAVariant:
    """A snapshot of the process's settings and the inputs, taken before a variant's first call."""

    def __init__(self, inputs: Sequence[torch.Tensor], is_backward: bool) -> None:
        self._inputs, self._is_backward = inputs, is_backward
        self._surroundings, self._snapshots = Surroundings(), snapshots_of(inputs)
        self._forms = self._read_forms()

    def is_as_it_was(self) -> bool:
        if self._forms != self._read_forms() or not self._surroundings.are_unchanged():
            return False
        return all(snapshot.has_its_values() for snapshot in self._snapshots)

    def _read_forms(self) -> list[object]:
        # For backward, the version counter matters too: autograd rejects a graph whose input was
        # overwritten by another variant's forward.
        return [(_form(t), self._is_backward and version_of(t)) for t in self._inputs]


class BeforeAScriptsCall:
    """A snapshot of a benchmark's tensors, taken before a call from a timer script is timed.

    The script's cases were named in a run that made no timed calls. To reach the same later cases,
    the script must continue as if this call had not been made.
    """

    def __init__(self, benchmark: object) -> None:
        self._state = State(benchmark)
        tensors = self._state.tensors.values()
        self._forms = [*map(_form, tensors)]
        self._without_gradients = [t for t in tensors if t.is_leaf and t.grad is None]

    def put_back(self) -> bool:
        """Drop the gradients that the call created. Return False if other changes remain."""
        for tensor in self._without_gradients:
            if tensor.is_leaf and tensor.grad is not None:
                tensor.grad = None
        forms = [*map(_form, self._state.tensors.values())]
        return forms == self._forms and not has_other_tensors(self._state)


def variables() -> dict[str, str]:
    """Return the environment variables, except cache folders, which torch.compile sets itself."""
    return {name: value for name, value in os.environ.items() if not name.endswith("_CACHE_DIR")}


def import_path() -> list[str]:
    return [entry for entry in sys.path if entry != torchs_own_folder()]


def torchs_own_folder() -> str | None:
    """Return the temporary folder that older versions of torch add to `sys.path`, if any."""
    module = sys.modules.get("torch.distributed.nn.jit.instantiator")
    return getattr(module, "INSTANTIATED_TEMPLATE_DIR_PATH", None)


def way_of(work: Workload) -> str:
    """Call the case's forward, and return a digest of which functions it called, and how often.

    If the digest depends on which variants ran earlier, then one of those variants changed some
    state that this case reads.
    """
    # cProfile is used because Dynamo would try to compile a profile hook written in Python.
    profile, calls = cProfile.Profile(), Counter[str]()
    work.reset()
    profile.runcall(work.forwards[0])
    work.reset()
    for caller in profile.getstats():
        file = getattr(caller.code, "co_filename", None)
        if not file or is_standard(Path(file)):
            continue
        for called in caller.calls or ():
            name = re.sub(r"0x\w+|\d+", "", str(getattr(called.code, "co_name", called.code)))
            if " time." not in name:  # Code that waits reads the clock a varying number of times.
                calls[name] += called.callcount
    return digest(sorted(calls.items()))


def _form(tensor: torch.Tensor) -> object:
    shape = None if getattr(tensor, "is_nested", False) else tensor.shape
    return tensor.dtype, tensor.device, tensor.requires_grad, shape
