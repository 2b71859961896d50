"""How this torch was built, and how it is set to run."""

from __future__ import annotations

import platform
import re

import torch

# What is likeliest to move a time comes first.
_PATTERNS = {
    "CPU capability": r"CPU capability usage: (.+)",
    "MKL": r"Math Kernel Library Version (\S+)",
    "oneDNN": r"(?:MKL-DNN|oneDNN) v(\S+)",
    "cuDNN": r"(?:CuDNN |CUDNN_VERSION=)([\d.]+)",
    "compiler": r"- ((?:GCC|clang) .+)",
}
_FLAG = r"(\w+)=(.*?),\s*(?=[A-Z]\w*=|$)"  # A value may hold ",code=sm_90".
_SYNONYMS = {"1": "ON", "0": "OFF"}
_NO_FLAGS = ("TORCH_VERSION", "COMMIT_SHA", "CUDNN_VERSION")


def configuration() -> dict[str, str]:
    text = torch.__config__.show()
    found = {name: re.search(pattern, text) for name, pattern in _PATTERNS.items()}
    flags = re.findall(_FLAG, text.partition("Build settings:")[2].strip())
    return {
        "threads": str(torch.get_num_threads()),
        **{name: match[1] if match else "none" for name, match in found.items()},
        "Python": platform.python_version(),
        **{name: _plain(value) for name, value in flags if name not in _NO_FLAGS},
    }


def _plain(value: str) -> str:
    return _SYNONYMS.get(value) or " ".join(w for w in value.split() if not w.startswith("-W"))
