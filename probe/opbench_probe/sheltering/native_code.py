"""Makes a script compile and load native code from the original files, not their scratch copies.

The scratch copy has a different path in each probe, so each probe would compile an extension again.
A library loaded from the scratch copy would also not be recognised as part of the build, and would
be the current version even when a kept copy of an earlier build is being timed.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from opbench_probe.base.patching import after_import
from opbench_probe.base.protocol import digest
from opbench_probe.sheltering.shelter import may_write, original_of, without_scratch


@functools.cache
def redirect() -> None:
    dlopen = vars(ctypes)["_dlopen"]
    vars(ctypes)["_dlopen"] = lambda name, *rest: dlopen(_library(name), *rest)
    after_import("torch._ops", _patch_operators)
    after_import("torch.utils.cpp_extension", _patch_extensions)


def _library(name: Any) -> Any:
    """Return a library's original path. A bare name is left for the system's loader to find."""
    is_path = isinstance(name, (str, os.PathLike)) and os.sep in str(name)
    return original_of(str(name)) if is_path else name


def _patch_operators(module: Any) -> None:
    load_library = module._Ops.load_library
    module._Ops.load_library = lambda self, path: load_library(self, original_of(str(path)))


def _patch_extensions(module: Any) -> None:
    def from_the_originals(load: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(load)
        def load_originals(*args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(load).bind(*args, **kwargs)
            for name, value in call.arguments.items():
                if value and name in ("sources", "extra_include_paths"):
                    paths = [value] if isinstance(value, (str, os.PathLike)) else value
                    call.arguments[name] = [original_of(str(path)) for path in paths]
                elif value and name.endswith("flags"):
                    call.arguments[name] = [without_scratch(str(flag)) for flag in value]
                elif value and name == "build_directory":
                    call.arguments[name] = writable_folder(without_scratch(os.path.abspath(value)))
            return load(*call.args, **call.kwargs)

        return load_originals

    def writable_folder(build_folder: str) -> str:
        """Return the build folder if it is writable, or else one in torch's extension cache."""
        if not may_write(build_folder):
            cache = os.environ.get("TORCH_EXTENSIONS_DIR") or module.get_default_build_root()
            build_folder = os.path.join(cache, f"opbench-{digest(build_folder)}")
            os.makedirs(build_folder, exist_ok=True)
        return build_folder

    module.load, module.load_inline = map(from_the_originals, (module.load, module.load_inline))
