"""Finds the caches of compilers and models, which a script shares with the user's other work."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

# Each of these names a cache that would otherwise be one of those below.
_VARIABLES = (
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "TRANSFORMERS_CACHE",
    "HF_DATASETS_CACHE",
    "HF_MODULES_CACHE",
    "HF_XET_CACHE",
)


def shared_caches() -> list[Path]:
    """Return those that exist. The usual ones are made now, since a script could not make them.

    A folder that holds caches, such as `~/.cache/torch`, is not shared: results are kept there too.
    """
    home = Path.home()
    cache = _named("XDG_CACHE_HOME", home / ".cache")
    extensions = home / "Library/Caches" if sys.platform == "darwin" else cache
    hugging_face = _named("HF_HOME", cache / "huggingface")
    usual = [
        _named("TRITON_HOME", home) / ".triton/cache",
        _named("TORCH_EXTENSIONS_DIR", extensions / "torch_extensions"),
        _named("TORCH_HOME", cache / "torch") / "hub",
        cache / "torch/kernels",
        *(hugging_face / name for name in ("hub", "datasets", "modules", "xet")),
        _named("CUDA_CACHE_PATH", home / ".nv/ComputeCache"),
        *(_named(variable, home) for variable in _VARIABLES if os.environ.get(variable)),
    ]
    for folder in usual:
        with suppress(OSError):  # The home folder may be read-only.
            folder.mkdir(parents=True, exist_ok=True)
    # Native programs write to these, and would fail where Python's writes are diverted.
    others = [
        _named("CCACHE_DIR", cache / "ccache"),
        home / ".ccache",
        _named("MIOPEN_CUSTOM_CACHE_DIR", home / ".cache/miopen"),
        _named("MIOPEN_USER_DB_PATH", home / ".config/miopen"),
        _named("CUDA_MPS_PIPE_DIRECTORY", Path("/tmp/nvidia-mps")),
    ]
    return [folder for folder in (*usual, *others) if os.path.isdir(folder)]


def _named(variable: str, default: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.environ.get(variable) or default)))
