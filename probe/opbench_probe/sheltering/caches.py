"""Finds the caches of compilers and models, which a timer script is allowed to write to."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

# Each of these variables moves a cache away from its default folder.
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
    """Return the cache folders that exist, after creating the common ones.

    They are created here because a script would not be allowed to create them. Their parent
    folders, such as `~/.cache/torch`, stay read-only, since users keep results there too.
    """
    home = Path.home()
    cache = _folder_from("XDG_CACHE_HOME", home / ".cache")
    extensions = home / "Library/Caches" if sys.platform == "darwin" else cache
    hugging_face = _folder_from("HF_HOME", cache / "huggingface")
    usual = [
        _folder_from("TRITON_HOME", home) / ".triton/cache",
        _folder_from("TORCH_EXTENSIONS_DIR", extensions / "torch_extensions"),
        _folder_from("TORCH_HOME", cache / "torch") / "hub",
        cache / "torch/kernels",
        *(hugging_face / name for name in ("hub", "datasets", "modules", "xet")),
        _folder_from("CUDA_CACHE_PATH", home / ".nv/ComputeCache"),
        *(_folder_from(variable, home) for variable in _VARIABLES if os.environ.get(variable)),
    ]
    for folder in usual:
        with suppress(OSError):  # The home folder may be read-only.
            folder.mkdir(parents=True, exist_ok=True)
    # Native programs write to these. Only Python's writes can be redirected, so those programs
    # would fail if these folders were read-only.
    others = [
        _folder_from("CCACHE_DIR", cache / "ccache"),
        home / ".ccache",
        _folder_from("MIOPEN_CUSTOM_CACHE_DIR", home / ".cache/miopen"),
        _folder_from("MIOPEN_USER_DB_PATH", home / ".config/miopen"),
        _folder_from("CUDA_MPS_PIPE_DIRECTORY", Path("/tmp/nvidia-mps")),
    ]
    return [folder for folder in (*usual, *others) if os.path.isdir(folder)]


def _folder_from(variable: str, default: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.environ.get(variable) or default)))
