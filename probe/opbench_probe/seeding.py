"""The same random numbers in every process and on every night."""

from __future__ import annotations

import contextlib
import random
import zlib

import torch


def seed_all(identity: str) -> None:
    seed = zlib.crc32(identity.encode())
    random.seed(seed)
    torch.manual_seed(seed)
    with contextlib.suppress(ImportError):
        import numpy

        numpy.random.seed(seed)
