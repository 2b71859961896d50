"""Requests for what a target holds: its build, its devices and its code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Optional

from opbench_probe.messages.wire import Message, Request


@dataclass(frozen=True)
class BuildDescription(Message):
    """The fields are columns of the results."""

    torch_version: str
    torch_commit: str | None
    torch_date: str
    blas: str | None
    openmp: str | None
    instruction_set: str | None
    accelerator_runtime: str | None
    cudnn_version: str | None
    python_version: str
    versions: dict[str, str]


@dataclass(frozen=True)
class DescribeBuild(Request[BuildDescription]):
    packages: Sequence[str] = ()  # Those whose versions are wanted.


@dataclass(frozen=True)
class DigestTorch(Request[str]):
    pass


@dataclass(frozen=True)
class ListAtenOperators(Request[dict[str, bool]]):
    """By name, whether each is in the Core ATen set."""


@dataclass(frozen=True)
class FindDeviceModel(Request[Optional[str]]):
    """The reply is "" for the CPU, and None if the device cannot be used."""

    device: str


@dataclass(frozen=True)
class ListDevices(Request[list[str]]):
    """Name those that can be used, the CPU first."""


@dataclass(frozen=True)
class IsKnownDevice(Request[bool]):
    device: str


@dataclass(frozen=True)
class BeginSurvey(Request[None]):
    """Note what the files read from now on. The probe may write its digests to `cache`."""

    cache: str


@dataclass(frozen=True)
class Root(Message):
    """A top-level package, module or library."""

    path: str
    part: str  # The name of its distribution, or else its own.
    version: str
    installed: bool  # An installer has recorded it.
    files: dict[str, str]  # The digest of each, by its path.
    linkable: Sequence[str]  # Those that only an installer is expected to replace.
    passed_over: list[str]  # What lies in it and is no part of the build.
    content: str


@dataclass(frozen=True)
class Surveyed(Message):
    roots: list[Root]
    records: list[str]  # The dist-info folders of its distributions.
    executable: str
    path: list[str]  # Where the interpreter looks for modules.
    standard: list[str]  # Those folders of the path that hold the standard library.
    sites: list[str]  # Those whose .pth files count.
    site: str  # Where an environment of this Python has its packages.
    cache_tag: str  # In the names of its bytecode files.
    redirected: list[str]  # The roots that the finder of an editable install leads to.
    data: dict[str, str]  # The digest of each other file that loading the suite has read, by path.


@dataclass(frozen=True)
class TakeSurvey(Request[Surveyed]):
    is_masked = False

    files: Sequence[str]
    broken: Sequence[str]
    packages: Sequence[str]
    cache: str

    @property
    def time_limit(self) -> str:
        return "compile_timeout_s"  # It reads gigabytes.


@dataclass(frozen=True)
class ListStrays(Request[list[str]]):
    """Name the user's code that the probe has loaded from outside these roots."""

    roots: list[str]
