"""Describes this target's build of torch: its version, libraries, operators and settings."""

from __future__ import annotations

import contextlib
import datetime
import hashlib
import importlib.metadata
import itertools
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import torch

from opbench_probe.messages.describing import BuildDescription

_TORCH = Path(torch.__file__).parent
LIBRARIES = Path(torch.__file__).resolve().with_name("lib")
INSTALLED = next(LIBRARIES.glob("libtorch_cpu.*"), Path(torch.__file__)).stat()


def describe_build(packages: Sequence[str]) -> BuildDescription:
    config = torch.__config__.show()
    return BuildDescription(
        torch_version=str(torch.__version__),
        torch_commit=getattr(torch.version, "git_version", None),
        torch_date=_date().isoformat(),
        blas=_find(r"BLAS_INFO=(\w+)", config),
        openmp=_openmp_runtime() or _find(r"- (OpenMP \d+)", config),
        instruction_set=_find(r"CPU capability usage: (.+)", config),
        accelerator_runtime=torch.version.cuda or torch.version.hip,
        cudnn_version=_find(r"CUDNN_VERSION=([\d.]+)", config),
        python_version=platform.python_version(),
        versions=_versions(packages),
    )


def aten_operators() -> dict[str, bool]:
    """Map each ATen operator's name to whether it is in the Core ATen set (never, in torch 1)."""
    operators: dict[str, bool] = {}
    for schema in torch._C._jit_get_all_schemas():
        namespace, _, name = schema.name.partition("::")
        if namespace == "aten" and _is_dispatched(schema):
            overload = getattr(
                getattr(torch.ops.aten, name), schema.overload_name or "default", None
            )
            core = any(tag.name == "core" for tag in getattr(overload, "tags", ()))
            operators[name] = operators.get(name, False) or core
    return operators


def _is_dispatched(schema: torch.FunctionSchema) -> bool:
    """Say whether the dispatcher knows this operator.

    TorchScript also registers operators of its own under `aten::`, such as those for strings.
    """
    overload = f".{schema.overload_name}" if schema.overload_name else ""
    return bool(torch._C._dispatch_dump(schema.name + overload))


def tf32_settings() -> str:
    """Return which of "matmul" and "cudnn" may use TF32 now, joined by a comma, or "off"."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if hasattr(cudnn, "conv"):  # From torch 2.9, reading the older switches may raise.
        precisions = (backend.fp32_precision for backend in (matmul, cudnn.conv))
        allowed = [precision == "tf32" for precision in precisions]
    else:
        allowed = [matmul.allow_tf32, cudnn.allow_tf32]
    return ",".join(itertools.compress(("matmul", "cudnn"), allowed)) or "off"


def _versions(packages: Sequence[str]) -> dict[str, str]:
    found = dict.fromkeys(packages, "not installed")
    for package in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def torch_id() -> str:
    """Hash torch's libraries and source.

    This identifies a stored build whose record has no list of the packages that it consists of.
    """
    content = hashlib.sha256()
    libraries = [*_TORCH.glob("_C.*"), *_TORCH.glob("lib/libtorch*"), *_TORCH.glob("lib/libc10*")]
    for path in sorted([*libraries, *_TORCH.rglob("*.py")]):
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                content.update(chunk)
    return content.hexdigest()[:16]


def _date() -> datetime.date:
    """Return the date in a nightly's version, or else the date when torch was installed here."""
    if day := _find(r"dev(20\d{6})", torch.__version__):
        return datetime.datetime.strptime(day, "%Y%m%d").date()
    written = Path(torch._C.__file__).stat().st_mtime
    return datetime.datetime.fromtimestamp(written, datetime.timezone.utc).date()


def _openmp_runtime() -> str | None:
    with contextlib.suppress(OSError):
        return _find(r"/(libgomp|libiomp5|libomp)\b", Path("/proc/self/maps").read_text())
    return None


def _find(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1] if match else None
