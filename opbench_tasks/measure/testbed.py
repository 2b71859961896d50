"""Describes this machine: its testbed, or class of hardware, and further details to record."""

import contextlib
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil


def describe_machine(accelerator: str) -> dict[str, object]:
    """Return the result columns that describe this machine.

    `accelerator` is the model name of the device that runs the cases, or "" for the CPU.
    """
    cpu_model = _cpu_model()
    testbed = [cpu_model, f"{os.cpu_count()} cores", platform.machine(), accelerator]
    return {
        "testbed": ", ".join(filter(None, testbed)),
        "cpu_model": cpu_model,
        "cpu_cores": os.cpu_count(),
        "architecture": platform.machine(),
        "accelerator": accelerator or None,
        "host": platform.node(),
        "kernel": f"{platform.system()} {platform.release()}",
        "driver": _search("/proc/driver/nvidia/version", r"NVRM.*?(\d+\.\d+[.\d]*)"),
        "cpu_mhz": _cpu_mhz(),
    }


def _cpu_model() -> str:
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    name, maker, part = (
        _search("/proc/cpuinfo", rf"{field}\s*: (.+)")
        for field in ("model name", "CPU implementer", "CPU part")
    )
    # On Arm, /proc/cpuinfo gives numbers instead of a model name.
    return f"Arm {maker}/{part}" if part else " ".join((name or "unknown CPU").split())


def _cpu_mhz() -> float | None:
    with contextlib.suppress(Exception):  # psutil fails in many ways where no clock is exposed.
        if frequency := psutil.cpu_freq():
            return float(frequency.current)
    return None


def _search(file: str, pattern: str) -> str | None:
    with contextlib.suppress(OSError):
        if match := re.search(pattern, Path(file).read_text()):
            return match[1]
    return None
