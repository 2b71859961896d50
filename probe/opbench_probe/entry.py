"""The first thing that a probe runs."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import random
import sys
from pathlib import Path

import opbench_probe.importing.first_path  # noqa: F401 (It notes the path before torch adds to it.)

_ATTRIBUTE_CACHE_SLOTS = 4096


def main(heap_offset_bytes: int) -> None:
    # The pipes arrive as standard input and output, which every wrapper script passes on. They
    # move to descriptors of their own, so that a benchmark may print and read what it likes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    faulthandler.enable(all_threads=False)
    with contextlib.suppress(OSError):  # If memory runs out, Linux is to take us, not the worker.
        Path("/proc/self/oom_score_adj").write_text("1000")
    _offset = bytearray(heap_offset_bytes)  # Shifts everything that torch allocates.
    _shift_class_numbers()
    gc.disable()  # Until the session starts. Collections would take a fifth of torch's import.

    # A process that has compiled torch's source has another heap, and times small operators about
    # 1% apart. So an installation with stale bytecode, such as a copy, gets it written once.
    chosen, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    from opbench_probe.serving.start import serve

    sys.dont_write_bytecode = chosen
    serve(requests, replies)
    os._exit(0)  # Waits for no thread that a benchmark left running.


def _shift_class_numbers() -> None:
    """CPython numbers classes as it meets them, and caches attributes by that number.

    Left alone, two attributes that share a slot do so in every process of an installation, and one
    more package to import is enough to make a small call 4% slower.
    """
    for _ in range(random.randrange(_ATTRIBUTE_CACHE_SLOTS)):
        hasattr(type("Padding", (), {}), "absent")
