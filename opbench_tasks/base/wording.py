"""Formats numbers, cases and builds for people to read."""

import math
from collections.abc import Mapping
from typing import Any

from opbench_tasks.base.cases import CaseLabels
from opbench_tasks.base.document import Quoted


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def direction_and_mode(direction: str, mode: str) -> str:
    """Return a label such as `forward (compile)`, which distinguishes cases with the same name."""
    return direction if mode == "eager" else f"{direction} ({mode})"


def case_title(labels: Mapping[str, Any]) -> str:
    return f"{labels['case_name']} {direction_and_mode(labels['direction'], labels['mode'])}"


def case_cells(case: CaseLabels) -> list[str]:
    return [Quoted(case.case_name), direction_and_mode(case.direction, case.mode)]


def percent(ratio: float) -> str:
    """Format a ratio as a percentage change: 1.05 becomes +5.0%."""
    return f"{ratio - 1:+z.{0 if abs(ratio - 1) >= 0.2 else 1}%}"


def interval(low: float | None, high: float | None) -> str:
    return f"{percent(low)} to {percent(high)}" if low and high else ""


def speed_up(ratio: float) -> str:
    """Format a ratio of times as a speed-up factor: 0.5 becomes 2.0×."""
    factor = 1 / ratio
    return (
        f"{factor:.2g}×"
        if factor < 0.1
        else f"{factor:.{2 if factor < 1.5 else 1 if factor < 100 else 0}f}×"
    )


def size(size_bytes: int) -> str:
    power = min(3, int(math.log10(max(size_bytes, 1)) / 3))
    return f"{size_bytes / 1000**power:.4g} {('B', 'kB', 'MB', 'GB')[power]}"


def microseconds(time_us: float) -> str:
    return f"{time_us:,.{max(0, 2 - math.floor(math.log10(time_us)))}f} µs"


def build_title(
    target: str | None, torch_version: str, commit: str | None, versions: Mapping[str, str]
) -> str:
    named = target and target != "current" and not target.startswith("torch==")
    torch = f"{target}: " if named else ""
    torch += f"torch {torch_version}" + (f" ({commit[:9]})" if commit else "")
    return ", ".join([torch, *(f"{name} {_short(version)}" for name, version in versions.items())])


def _short(version: str) -> str:
    """Abbreviate a full commit hash to nine characters. Other versions are returned unchanged."""
    commit, plus, changes = version.partition("+")
    return f"{commit[:9]}{plus}{changes}" if len(commit) >= 40 else version
