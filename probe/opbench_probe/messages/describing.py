"""Requests that describe a target: its build of torch, its devices and its code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Optional

from opbench_probe.messages.wire import Message, Request


@dataclass(frozen=True)
class BuildDescription(Message):
    """Describes a build of torch. Each field becomes a column of the results."""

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
    packages: Sequence[str] = ()  # The packages whose versions should be reported.


@dataclass(frozen=True)
class DigestTorch(Request[str]):
    pass


@dataclass(frozen=True)
class ListAtenOperators(Request[dict[str, bool]]):
    """Ask for the name of each ATen operator, and whether it belongs to the Core ATen set."""


@dataclass(frozen=True)
class FindDeviceModel(Request[Optional[str]]):
    """Ask for a device's model name. The reply is "" for the CPU, and None if it is unusable."""

    device: str


@dataclass(frozen=True)
class ListDevices(Request[list[str]]):
    """Ask for the devices that the target can use on this machine, the CPU first."""


@dataclass(frozen=True)
class IsKnownDevice(Request[bool]):
    device: str


@dataclass(frozen=True)
class BeginSurvey(Request[None]):
    """Start recording which files the benchmarks read, for a later `TakeSurvey` request.

    `cache` is a folder in which the probe may save the digests of files.
    """

    cache: str


@dataclass(frozen=True)
class Root(Message):
    """A top-level package, module or shared library that is part of a build."""

    path: str
    part: str  # The name of the distribution that installed this root, or else the root's own name.
    version: str
    installed: bool  # True if an installer such as pip has recorded this root.
    files: dict[str, str]  # The digest of each file, by path.
    linkable: Sequence[str]  # Large installed files, which a copy of the build may hard-link.
    passed_over: list[str]  # Files and folders within the root that are not part of the build.
    content: str


@dataclass(frozen=True)
class Surveyed(Message):
    roots: list[Root]
    records: list[str]  # The dist-info folders of the build's distributions.
    executable: str
    path: list[str]  # Where the interpreter looks for modules.
    standard: list[str]  # The folders of `path` that hold the standard library.
    sites: list[str]  # The folders of `path` whose .pth files Python reads.
    site: str  # The site-packages folder, relative to the top of an environment.
    cache_tag: str  # The tag in the names of bytecode files, such as "cpython-312".
    # The roots that can be imported only through an editable install's finder.
    redirected: list[str]
    # The digest of each data file that was read while the suite loaded, by path.
    data: dict[str, str]


@dataclass(frozen=True)
class TakeSurvey(Request[Surveyed]):
    is_masked = False

    files: Sequence[str]
    broken: Sequence[str]
    packages: Sequence[str]
    cache: str

    @property
    def time_limit(self) -> str:
        return "compile_timeout_s"  # A survey reads gigabytes, so it gets the longer limit.


@dataclass(frozen=True)
class ListStrays(Request[list[str]]):
    """Ask which of the user's packages and libraries the probe has loaded from outside `roots`."""

    roots: list[str]
