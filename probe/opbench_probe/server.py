"""The probe's side of the pipe: each public method of Session answers one kind of request."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import torch

from opbench_probe import build, cases, kept, loading, naming, registry, sampling
from opbench_probe.control import control_ns
from opbench_probe.explaining.calls import profile_calls, python_calls
from opbench_probe.explaining.configuration import configuration
from opbench_probe.explaining.recording import record
from opbench_probe.failures import Uncapturable, Unsupported, failure_in_words
from opbench_probe.inspection.facts import inspect
from opbench_probe.inspection.outputs import Outputs
from opbench_probe.profiling import profiled
from opbench_probe.protocol import MARK, UNCAPTURABLE
from opbench_probe.surveying.strays import strays
from opbench_probe.surveying.survey import Survey
from opbench_probe.timers import leave_default_stream, timer_for
from opbench_probe.workload import Workload


class Session:
    def __init__(self) -> None:
        self.file: str | None = None  # The benchmark file in use, for errors to point into.
        self._threads = 1
        self._cores: list[int] = []
        self._shared: tuple[int, list[int]] | None = None  # The threads and cores now in use.
        self._inspect: Callable[[], tuple[object, Outputs]] | None = None
        self._outputs: Outputs | None = None
        self._volume = Path(torch.__file__).stat().st_dev
        self._work: Workload | None = None
        self._run: sampling.Run | None = None
        self._survey = Survey()

    def start(self, threads: int, cores: list[int]) -> str:
        """Returns the folder of torch's libraries."""
        # Before any suite's folder is on the path, where it might hold another of that name.
        importlib.import_module("operator_benchmark")
        kept.redirect()
        self._threads, self._cores = threads, cores
        self._use(threads, cores)
        gc.freeze()  # Spares each later collection a walk through all of torch.
        gc.enable()
        return str(Path(torch.__file__).resolve().with_name("lib"))

    def device_model(self, device: str) -> str | None:
        return build.device_model(device)

    def describe_build(self, packages: list[str]) -> dict[str, object]:
        return {**build.describe_build(), "versions": build.versions(packages)}

    def torch_id(self) -> str:
        return build.torch_id()

    def survey(
        self, files: list[str], broken: list[str], packages: list[str], cache: str
    ) -> object:
        return self._survey.take(files, broken, packages, cache)

    def strays(self, roots: list[str]) -> list[str]:
        return strays(roots, torch.__file__, torch.ops.loaded_libraries)

    def load(self, file: str) -> list[dict[str, Any]]:
        self.file = file
        return [
            {
                "config_id": config.config_id,
                "file": loading.portable(config.file),
                "benchmark": config.benchmark.__name__,
                "listed_op": config.op_name,
                "framework": config.framework,
                "tag": config.tag,
                "device": config.device,
                "direction": config.direction,
                "params": config.params,
                "benchmark_version": str(getattr(config.benchmark, "opbench_version", 1)),
                "calls_per_step": getattr(config.op_func, "calls_per_step", None),
                "renamed": registry.former_names(config.benchmark),
            }
            for config in loading.load(file)
        ]

    def name_cases(self, file: str, config_id: str, without_init_as: str | None = None) -> object:
        self.file = file
        return naming.name_cases(loading.find(file, config_id), without_init_as)

    def prepare(
        self,
        file: str,
        config_id: str,
        grad_input: int,
        mode: str,
        block_ms: float,
        graphs: bool,
        flush: bool,
        threads: int | None = None,
        cores: list[int] | None = None,
        resize: str = "",
        script: str = "",
    ) -> object:
        """`threads` and `cores` hold for this case alone. A `script` is timed in its place."""
        self.file, threads = file, threads or self._threads
        config = None if script else loading.find(file, config_id)
        self._use(threads, cores or self._cores)
        graphs = bool(graphs and config and config.device == "cuda" and leave_default_stream())
        work = (
            cases.build(config, grad_input, mode, resize) if config else cases.from_script(script)
        )
        if torch.get_num_threads() != threads:  # More would not fit the pinned cores.
            torch.set_num_threads(threads)
        timer = timer_for(work.device, graphs and not (flush or work.restore), flush)
        self._work, self._run = work, functools.partial(timer, work)

        def eager() -> Workload:
            return cases.build(config, grad_input) if config and mode != "eager" else work

        self._inspect = functools.partial(inspect, work, eager)
        gc.disable()  # Until the release: a collection would land in some block's time.
        warm = sampling.warm_up(self._run, block_ms * 1e6)
        return {
            "warmup_calls": warm.warmup_calls,
            "calls": sampling.calls_per_block(warm.call_ns, block_ms * 1e6),
            "lead_calls": sampling.lead_calls(warm.call_ns, threads),
            "timer": timer.name,
            "inputs": work.inputs,
            "compile_s": work.compile_s,
            "volume": self._volume,
            "restored": work.restore is not None,
            "tf32": build.tf32_settings() if work.device.startswith("cuda") else None,
        }

    def block(self, lead_calls: int, calls: int, control: bool) -> object:
        assert self._run is not None
        if lead_calls:
            self._run(lead_calls)
        return (*sampling.undisturbed(self._run, calls), control_ns() if control else None)

    def inspect(self) -> object:
        assert self._inspect is not None
        facts, self._outputs = self._inspect()
        return facts

    def output_values(self, number: int) -> str:
        assert self._outputs is not None
        return self._outputs.values(number)

    def dispatched(self, file: str, config_id: str, grad_input: int) -> list[str]:
        self.file = file
        work = cases.build(loading.find(file, config_id), grad_input)
        work.reset()
        return sorted(set(profiled(work.call).operators))

    def profile(self, calls: int, trace: str | None = None) -> object:
        assert self._work is not None
        return profile_calls(self._work, calls, trace)

    def describe_call(self) -> object:
        assert self._work is not None
        self._work.reset()
        allocations = profiled(self._work.call, self._work.device).allocations
        python = python_calls(self._work)
        return {"allocations": allocations, "python": python, "configuration": configuration()}

    def record(self, file: str, config_id: str, grad_input: int) -> object:
        self.file = file
        return record(functools.partial(cases.build, loading.find(file, config_id), grad_input))

    def aten_operators(self) -> dict[str, bool]:
        return build.aten_operators()

    def release(self) -> None:
        self._work = self._run = self._inspect = self._outputs = None
        gc.enable()
        gc.collect()
        gc.freeze()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # Raises after a device-side assert, which ends this probe.
            torch.cuda.empty_cache()

    def _use(self, threads: int, cores: list[int]) -> None:
        if self._shared != (threads, cores):
            self._shared = threads, cores
            torch.set_num_threads(threads)
            for thread in Path("/proc/self/task").iterdir() if cores else ():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), cores)


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    session = Session()
    for line in requests:
        request = json.loads(line)
        try:
            reply = {"value": getattr(session, request.pop("do"))(**request)}
        except Unsupported as error:
            reply = {"status": "skipped", "message": str(error)}
        except Uncapturable as error:
            reply = {"status": UNCAPTURABLE, "message": str(error)}
        except SystemExit as error:
            reply = {"status": "crashed", "message": failure_in_words(error, session.file)}
        except BaseException as error:
            reply = {"status": "error", "message": failure_in_words(error, session.file)}
        replies.write(MARK + json.dumps(reply).encode() + b"\n")
        replies.flush()
