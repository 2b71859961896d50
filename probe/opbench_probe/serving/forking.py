"""Answers the requests to an interpreter: to start up, to preload modules, and to fork probes."""

from __future__ import annotations

import importlib
import os

from opbench_probe.base.quick_imports import importing_quickly
from opbench_probe.importing import kept, sources
from opbench_probe.messages.forking import FindLibraries, Fork, Place, Preload, Reap, Start, Started
from opbench_probe.runtime import build, devices, forking, placement
from opbench_probe.serving.loop import answers, serve
from opbench_probe.suite_files import preloading
from opbench_probe.surveying.loaded import note_missed_imports


@answers(Start)
def start(_: Start) -> Started:
    # Import ours before a suite's folder is on `sys.path`, since that may hold a package of the
    # same name.
    importlib.import_module("operator_benchmark")
    kept.redirect()
    sources.redirect()
    note_missed_imports()
    with importing_quickly():
        devices.import_back_ends()
    return Started(str(build.LIBRARIES), os.getpid(), preloading.get_ready_to_fork())


@answers(FindLibraries)
def find_libraries(request: FindLibraries) -> list[str]:
    return preloading.leading_libraries(request.file)


@answers(Preload)
def preload(request: Preload) -> int:
    return preloading.preload(request.modules, request.top_of)


@answers(Fork)
def fork(request: Fork) -> int:
    return forking.fork(request.folder, serve)


@answers(Reap)
def reap(request: Reap) -> int:
    return forking.reap(request.pid)


@answers(Place)
def place(request: Place) -> None:
    placement.settle(request.threads, request.cores)
