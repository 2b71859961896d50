"""Reports the code that a probe loaded for a case, and the imports that failed.

`opbench compare` uses this to check that each side ran the code of its own commit.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from opbench_probe.importing import sources, uses
from opbench_probe.importing.distributions import installed_in, is_in_a_site
from opbench_probe.messages.inspecting import LoadedCode
from opbench_probe.runtime.workload import Workload, call_watched
from opbench_probe.sheltering.shelter import original_of

_missed: dict[str, list[str]] = {}  # For each module that was not found, the folders searched.


def note_missed_imports() -> None:
    """In a target built from a commit, start recording imports that find no module.

    A library that catches the ImportError may silently fall back to other code.
    """
    if sources.working_tree():
        last: Any = _LastFinder
        sys.meta_path.append(last)


def loaded_code(work: Workload) -> LoadedCode:
    entered: set[tuple[str, int]] = set()

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            entered.add((frame.f_code.co_filename, frame.f_code.co_firstlineno))

    # Skip a compiled case, since Dynamo would recompile it under a profile hook.
    if work.compile_s is None:
        call_watched(work, note)
    places = {file: sources.in_the_working_tree(original_of(file)) for file, _ in entered}
    return LoadedCode(
        **_modules(len(sys.modules)),
        missed={name: folders for name, folders in _missed.items() if name not in sys.modules},
        entered=[(str(places[file]), line) for file, line in sorted(entered) if places[file]],
    )


@functools.lru_cache(maxsize=1)
def _modules(_count: int) -> dict[str, Any]:
    roots = sorted(uses.loaded_packages(but=()))
    installed = [one for entry in reversed(sys.path) for one in installed_in(Path(entry))]
    used = [
        one
        for one in installed
        if not one.entries.isdisjoint(roots)
        or (one.editable_folder and any(r.is_relative_to(one.editable_folder) for r in roots))
    ]
    near = (file for file in uses.loaded_files() if not is_in_a_site(Path(file)))
    return {
        "roots": [*map(str, roots)],
        "versions": {one.name: one.version for one in used},
        "installs": {one.name: (str(one.record), one.made_from) for one in used},
        "shared": sorted({str(own) for own in map(sources.in_the_working_tree, near) if own}),
    }


class _LastFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        _missed[name] = [original_of(str(one)) for one in (sys.path if path is None else path)]
