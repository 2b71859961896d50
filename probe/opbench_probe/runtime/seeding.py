"""Seeds the random generators, so that a case gets the same inputs in every process and run."""

from __future__ import annotations

import contextlib
import ctypes
import pickle
import random
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from opbench_probe.runtime.devices import backend_of

# For each generator, the functions that seed it, get its state and set its state.
_GENERATORS: list[tuple[Callable[[int], Any], Callable[[], Any], Callable[[Any], Any]]] = [
    (random.seed, random.getstate, random.setstate),
    (torch.default_generator.manual_seed, torch.get_rng_state, torch.set_rng_state),
]
with contextlib.suppress(ImportError):
    import numpy

    _GENERATORS.append((numpy.random.seed, numpy.random.get_state, numpy.random.set_state))


def seed_all(identity: str, accelerators: bool = True) -> None:
    """Seed the generators of Python, NumPy and torch from a text.

    `accelerators=False` skips those of accelerators, whose seeding takes longer than all the other
    work of naming a case.
    """
    number = zlib.crc32(identity.encode())
    for seed, _, _ in _GENERATORS:
        seed(number)
    if accelerators:
        torch.manual_seed(number)


def generator_states(device: str) -> list[object]:
    """Return the states of Python's generator, torch's CPU generator and that of the device."""
    states = [torch.get_rng_state()]
    if hasattr(backend := backend_of(device), "get_rng_state"):
        states.append(backend.get_rng_state(device))
    return [random.getstate(), *(ctypes.string_at(s.data_ptr(), s.numel()) for s in states)]


@contextlib.contextmanager
def preserved_generators(back_ends: Iterable[Any] = ()) -> Iterator[None]:
    """Restore the generators of the host, and those of `back_ends`, after the `with` block."""
    pairs = [(get_state, set_state) for _, get_state, set_state in _GENERATORS]
    for backend in back_ends:  # Seeding affects all of a back end's devices, so save them all.
        for names in ("get_rng_state", "set_rng_state"), ("get_rng_state_all", "set_rng_state_all"):
            if all(hasattr(backend, name) for name in names):
                pairs.append((getattr(backend, names[0]), getattr(backend, names[1])))
    with contextlib.ExitStack() as stack:
        for get_state, set_state in pairs:
            stack.callback(set_state, get_state())
        yield


@contextlib.contextmanager
def seeded(identity: str) -> Iterator[None]:
    with preserved_generators():
        seed_all(identity)
        yield


def draws_or_seeds(run: Callable[[], object]) -> bool:
    """Call `run`, and say whether it changed the state of any random generator on the host."""

    def states() -> list[object]:
        return [*generator_states("cpu"), *(pickle.dumps(get()) for _, get, _ in _GENERATORS[2:])]

    before = states()
    run()
    return states() != before
