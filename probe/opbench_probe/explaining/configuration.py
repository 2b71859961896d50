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
_NO_FLAGS = ("TORCH_VERSION", "COMMIT_SHA", "CUDNN_VERSION")


def configuration() -> dict[str, str]:
    text = torch.__config__.show()
    found = {name: re.search(pattern, text) for name, pattern in _PATTERNS.items()}
    flags = re.findall(r"(\w+)=(.*?),\s*(?=\w+=|$)", text.partition("Build settings:")[2].strip())
    return {
        "threads": str(torch.get_num_threads()),
        **{name: match[1] if match else "none" for name, match in found.items()},
        "Python": platform.python_version(),
        **{
            name: " ".join(word for word in value.split() if not word.startswith("-W"))
            for name, value in flags
            if name not in _NO_FLAGS
        },
    }
