"""The entry point of a probe: prepares the process, imports torch and serves requests."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import random
import sys
from pathlib import Path

import opbench_probe.importing.first_path  # noqa: F401 (Saves sys.path before torch changes it.)
from opbench_probe.base.quick_imports import importing_quickly

_ATTRIBUTE_CACHE_SLOTS = 4096


def main(heap_offset_bytes: int) -> None:
    """Serve the parent's requests until the parent closes the pipe, and then exit.

    `heap_offset_bytes` are allocated before torch is imported, so that each interpreter gets a
    different heap layout.
    """
    # The parent's pipes arrive as standard input and output, because every wrapper script passes
    # those two on. They are moved to other descriptors, so that a benchmark can print and read
    # without corrupting the messages.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    faulthandler.enable(all_threads=False)
    # If memory runs out, Linux should kill this probe and not the worker that started it.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    _offset = bytearray(heap_offset_bytes)  # Shifts the address of all later allocations.
    _shift_class_numbers()

    # A process that had to compile torch's source to bytecode has a different heap, which moves the
    # times of small operators by about 1%. Allow writing bytecode during the import, so that an
    # installation with stale bytecode, such as a copy, is compiled only once.
    chosen, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    with importing_quickly():
        from opbench_probe.serving.start import serve
    sys.dont_write_bytecode = chosen
    serve(requests, replies)
    os._exit(0)  # Exit without waiting for threads that a benchmark left running.


def _shift_class_numbers() -> None:
    """Create a random number of classes, to vary the collisions in CPython's attribute cache.

    CPython gives each class a number when it is first used, and chooses cache slots by that number.
    Without this shift, the same attributes would collide in every process of an installation, and
    importing one more package could make a small call 4% slower.
    """
    for _ in range(random.randrange(_ATTRIBUTE_CACHE_SLOTS)):
        hasattr(type("Padding", (), {}), "absent")
