"""Imports every module of request handlers, which registers them, and exports `serve`."""

from opbench_probe.serving import (
    checking,
    describing,
    explaining,
    forking,
    inspecting,
    listing,
    timing,
)
from opbench_probe.serving.loop import serve

__all__ = [
    "checking",
    "describing",
    "explaining",
    "forking",
    "inspecting",
    "listing",
    "serve",
    "timing",
]
