"""Notices what a call leaves behind for the next one in its process: a variant's, or a script's."""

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
    """The variables, the path of imports and torch's settings, as they are now."""

    def __init__(self) -> None:
        self._values, self._switches = self._read(), Switches()

    def are_unchanged(self) -> bool:
        return self._values == self._read() and self._switches.are_unchanged()

    @staticmethod
    def _read() -> object:
        return variables(), import_path(), torch.get_num_threads()


class BeforeAVariant:
    """The process and the inputs, as a variant's first call finds them."""

    def __init__(self, inputs: Sequence[torch.Tensor], is_backward: bool) -> None:
        self._inputs, self._is_backward = inputs, is_backward
        self._surroundings, self._snapshots = Surroundings(), snapshots_of(inputs)
        self._forms = self._read_forms()

    def is_as_it_was(self) -> bool:
        if self._forms != self._read_forms() or not self._surroundings.are_unchanged():
            return False
        return all(snapshot.has_its_values() for snapshot in self._snapshots)

    def _read_forms(self) -> list[object]:
        # Autograd refuses a graph whose input another forward has overwritten.
        return [(_form(t), self._is_backward and version_of(t)) for t in self._inputs]


class BeforeAScriptsCall:
    """A script must go on as if its call had not been made, which is how its cases were named."""

    def __init__(self, benchmark: object) -> None:
        self._state = State(benchmark)
        tensors = self._state.tensors.values()
        self._forms = [*map(_form, tensors)]
        self._without_gradients = [t for t in tensors if t.is_leaf and t.grad is None]

    def put_back(self) -> bool:
        """Drop the gradients that the call has left, and say whether it has left nothing else."""
        for tensor in self._without_gradients:
            if tensor.is_leaf and tensor.grad is not None:
                tensor.grad = None
        forms = [*map(_form, self._state.tensors.values())]
        return forms == self._forms and not has_other_tensors(self._state)


def variables() -> dict[str, str]:
    """Torch's compiler sets the folders of its caches itself, so those are left out."""
    return {name: value for name, value in os.environ.items() if not name.endswith("_CACHE_DIR")}


def import_path() -> list[str]:
    return [entry for entry in sys.path if entry != torchs_own_folder()]


def torchs_own_folder() -> str | None:
    """Earlier versions make a temporary one as they are imported, and put it on the path."""
    module = sys.modules.get("torch.distributed.nn.jit.instantiator")
    return getattr(module, "INSTANTIATED_TEMPLATE_DIR_PATH", None)


def way_of(work: Workload) -> str:
    """Call its forward, and return a digest of the functions that this has called, and how often.

    If that depends on which variants have run before, one has set something that it reads.
    """
    profile, calls = cProfile.Profile(), Counter[str]()  # Dynamo would compile a hook in Python.
    work.reset()
    profile.runcall(work.forwards[0])
    work.reset()
    for caller in profile.getstats():
        file = getattr(caller.code, "co_filename", None)
        for called in caller.calls or () if file and not is_standard(Path(file)) else ():
            name = re.sub(r"0x\w+|\d+", "", str(getattr(called.code, "co_name", called.code)))
            if " time." not in name:  # Whatever waits reads the clock as often as it likes.
                calls[name] += called.callcount
    return digest(sorted(calls.items()))


def _form(tensor: torch.Tensor) -> object:
    shape = None if getattr(tensor, "is_nested", False) else tensor.shape
    return tensor.dtype, tensor.device, tensor.requires_grad, shape
