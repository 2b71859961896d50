"""Reads how this torch was built, and how many threads it runs on."""

from __future__ import annotations

import platform
import re

import torch

# The settings that are most likely to affect a timing come first.
_PATTERNS = {
    "CPU capability": r"CPU capability usage: (.+)",
    "MKL": r"Math Kernel Library Version (\S+)",
    "oneDNN": r"(?:MKL-DNN|oneDNN) v(\S+)",
    "cuDNN": r"(?:CuDNN |CUDNN_VERSION=)([\d.]+)",
    "compiler": r"- ((?:GCC|clang) .+)",
}
# A flag's value may itself contain a comma, as in ",code=sm_90".
_FLAG = r"(\w+)=(.*?),\s*(?=[A-Z]\w*=|$)"
_SYNONYMS = {"1": "ON", "0": "OFF"}
_IGNORED_FLAGS = ("TORCH_VERSION", "COMMIT_SHA", "CUDNN_VERSION")


def configuration() -> dict[str, str]:
    text = torch.__config__.show()
    found = {name: re.search(pattern, text) for name, pattern in _PATTERNS.items()}
    flags = re.findall(_FLAG, text.partition("Build settings:")[2].strip())
    return {
        "threads": str(torch.get_num_threads()),
        **{name: match[1] if match else "none" for name, match in found.items()},
        "Python": platform.python_version(),
        **{name: _plain(value) for name, value in flags if name not in _IGNORED_FLAGS},
    }


def _plain(value: str) -> str:
    return _SYNONYMS.get(value) or " ".join(w for w in value.split() if not w.startswith("-W"))
