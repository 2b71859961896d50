"""The probe's side of the pipe: each public method of Session answers one kind of request."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import torch

from opbench_probe import (
    build,
    cases,
    devices,
    forking,
    kept,
    loading,
    naming,
    registry,
    sampling,
    sources,
)
from opbench_probe.control import control_ns
from opbench_probe.explaining.calls import profile_calls, python_calls
from opbench_probe.explaining.configuration import configuration
from opbench_probe.explaining.imports import imports_for
from opbench_probe.explaining.recording import record
from opbench_probe.failures import Uncapturable, Unsupported, failure_in_words
from opbench_probe.functions import holding
from opbench_probe.functions.foreign import ScriptCall
from opbench_probe.inspection.agreement import agreement
from opbench_probe.inspection.facts import inspect
from opbench_probe.inspection.outputs import Outputs
from opbench_probe.profiling import profiled
from opbench_probe.protocol import MARK, PRELOADED, UNCAPTURABLE
from opbench_probe.registry import Config
from opbench_probe.sheltering import shelter
from opbench_probe.surveying.loaded import loaded_code, note_missed_imports
from opbench_probe.surveying.strays import strays
from opbench_probe.surveying.survey import Survey
from opbench_probe.switches import Switches
from opbench_probe.timer_choice import best_timer, leave_default_stream, timer_named
from opbench_probe.workload import Workload

_PROMPT_NS = 2e8


class Session:
    def __init__(self) -> None:
        self._pipes: tuple[BinaryIO, ...] = ()
        self._modules, self._environment = (
            set[str](),
            dict[str, str](),
        )  # As its interpreter has them.
        self._switches: Switches | None = None  # As its file has set them.
        self.file: str | None = None  # The benchmark file in use, for errors to point into.
        self._threads = 1
        self._cores: list[int] = []
        self._shared: tuple[int, list[int]] | None = None  # The threads and cores now in use.
        self._inspect: Callable[[bool], tuple[object, Outputs]] | None = None
        self._outputs: Outputs | None = None
        self._libraries = Path(torch.__file__).resolve().with_name("lib")
        self._installed = next(self._libraries.glob("libtorch_cpu.*"), Path(torch.__file__)).stat()
        self._work: Workload | None = None
        self._run: sampling.Run | None = None
        self._survey = Survey()
        self._config: Config | None = None
        self._flush = False
        self._was_profiled = False  # On a GPU that leaves hooks behind, which slow each launch.
        self._request: dict[str, Any] = {}  # The one that is being answered.

    def start(self) -> dict[str, object]:
        # Before any suite's folder is on the path, where it might hold another of that name.
        importlib.import_module("operator_benchmark")
        kept.redirect()
        sources.redirect()
        note_missed_imports()
        devices.import_back_ends()
        return {"libraries": str(self._libraries), "pid": os.getpid(), "forks": self.preload([])}

    def preload(self, modules: list[str]) -> bool:
        """Import what each fork would import again. Return whether it can still be forked."""
        for module in modules:
            with contextlib.suppress(Exception):
                (loading.load if module.endswith(".py") else importlib.import_module)(module)
        self._modules, self._environment = set(sys.modules), dict(os.environ)
        gc.freeze()  # Spares each later collection a walk through all of torch.
        gc.enable()
        return forking.is_safe()

    def torch_modules(self) -> list[str]:
        """Name the parts of torch and Triton that it has imported since it was forked."""
        return [m for m in sys.modules if m not in self._modules and m.startswith(PRELOADED)]

    def has_set_variables(self) -> bool:
        """Whether its files have. Torch's compiler sets the folders of its caches itself."""
        changed = os.environ.items() - self._environment.items() - shelter.variables.items()
        return any(not name.endswith("_CACHE_DIR") for name, _ in changed)

    def fork(self, folder: str) -> int:
        def serve_instead(requests: BinaryIO, replies: BinaryIO) -> None:
            for pipe in self._pipes:
                pipe.close()
            self._serve(requests, replies)

        return forking.fork(folder, serve_instead)

    def reap(self, pid: int) -> int:
        return forking.reap(pid)

    def settle_on(self, threads: int, cores: list[int]) -> None:
        self._threads, self._cores = threads, cores
        self._use(threads, cores)

    def device_model(self, device: str) -> str | None:
        return devices.device_model(device)

    def devices_at_hand(self) -> list[str]:
        return devices.devices_at_hand()

    def is_known_device(self, device: str) -> bool:
        return devices.is_known(device)

    def describe_build(self, packages: list[str]) -> dict[str, object]:
        return {**build.describe_build(), "versions": build.versions(packages)}

    def torch_id(self) -> str:
        return build.torch_id()

    def watch_reading(self) -> None:
        self._survey.watch_reading()

    def survey(
        self, files: list[str], broken: list[str], packages: list[str], cache: str
    ) -> object:
        return self._survey.take(files, broken, packages, cache)

    def strays(self, roots: list[str]) -> list[str]:
        return strays(roots, torch.__file__, torch.ops.loaded_libraries)

    def keep_writable(self, folder: str) -> None:
        """Let this probe write there even after it has loaded a script."""
        shelter.also_writable.append(folder)

    def load(self, file: str) -> list[dict[str, Any]]:
        self.file = file
        return [
            {
                "config_id": config.config_id,
                "identity": config.identity,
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
                "warnings": registry.WARNINGS,
                "stopped_early": registry.STOPPED_EARLY.get(config.file),
            }
            for config in loading.load(file)
        ]

    def name_cases(self, file: str, config_id: str, without_init_as: str | None = None) -> object:
        self.file = file
        return naming.name_cases(loading.find(file, config_id, to_run=False), without_init_as)

    def prepare(
        self,
        file: str,
        config_id: str,
        grad_input: int,
        variant: str,
        mode: str,
        block_ms: float,
        graphs: bool,
        flush: bool,
        threads: int | None = None,
        cores: list[int] | None = None,
        resize: str = "",
        script: str = "",
        stateless: bool = False,
        clocked: bool = False,
        timer: str | None = None,
    ) -> object:
        """`threads` and `cores` hold for this case alone. A `script` is timed in its place.

        With no `timer` named, the case is tried to find its best.
        """
        self.file, threads = file, threads or self._threads
        config = self._config = None if script else loading.find(file, config_id, variant)
        is_first, self._switches = not self._switches, self._switches or Switches()
        self._use(threads, cores or self._cores)
        graphs = bool(graphs and config and config.device == "cuda" and leave_default_stream())
        timer = "events" if timer == "graph" and not graphs else timer
        work = (
            cases.build(config, grad_input, mode, resize, stateless, clocked)
            if config
            else cases.from_script(script)
        )
        if torch.get_num_threads() != threads:  # More would not fit the pinned cores.
            torch.set_num_threads(threads)
        self._work, self._flush = work, flush

        def eager() -> Workload:
            return cases.build(config, grad_input) if config and mode != "eager" else work

        self._inspect = functools.partial(inspect, work, eager)
        gc.disable()  # Until the release: a collection would land in some block's time.
        # What the first call imports is its cost, and must not be taken from it.
        is_prompt = (work.first_call_ns or 0) < _PROMPT_NS
        return {
            **self.use_timer(timer or best_timer(work, graphs), block_ms),
            "imports": self.torch_modules() if is_first and mode == "eager" and is_prompt else [],
            "inputs": work.inputs,
            "input_elements": work.input_elements,
            "compile_s": work.compile_s,
            "volume": self._installed.st_dev,
            "torch_inode": self._installed.st_ino,
            "first_call_ns": work.first_call_ns,
            "largest_block_bytes": work.result_bytes,  # Until an inspection tells better.
            "footprint_bytes": work.footprint_bytes,
            "restored": work.restore is not None,
            "tf32": build.tf32_settings() if work.device.startswith("cuda") else None,
        }

    def use_timer(self, timer: str, block_ms: float) -> dict[str, object]:
        """Warm the case up under that timer, and size its blocks."""
        assert self._work is not None and self._shared
        own = timer_named(timer, self._work.device, self._flush)
        self._run = functools.partial(own, self._work)
        warm = sampling.warm_up(self._run, block_ms * 1e6)
        return {
            "timer": own.name,
            "warmup_calls": warm.warmup_calls,
            "call_ns": warm.call_ns,
            "calls": sampling.calls_per_block(warm.call_ns, block_ms * 1e6),
            "lead_calls": sampling.lead_calls(warm.call_ns, self._shared[0]),
        }

    def block(self, lead_calls: int, calls: int, control: bool) -> object:
        assert self._run is not None
        if lead_calls:
            self._run(lead_calls)
        has_threads = self._shared and self._shared[0] > 1
        block = (sampling.undisturbed_threads if has_threads else sampling.undisturbed)(
            self._run, calls
        )
        return block.time_ns, block.launch_ns, control_ns() if control else None, block.waited_ns

    def control(self) -> int:
        return control_ns()

    def stretch(self, lead_calls: int, calls: int, pieces: int) -> list[float]:
        """Time so many pieces of so many calls, with no call between them."""
        assert self._run is not None
        if lead_calls:
            self._run(lead_calls)
        return [self._run(calls).time_ns for _ in range(pieces)]

    def inspect(self, with_limits: bool) -> object:
        assert self._inspect is not None
        facts, self._outputs = self._inspect(with_limits)
        return facts

    def loaded_code(self) -> object:
        assert self._work is not None
        return loaded_code(self._work)

    def peak_bytes(self) -> int | None:
        assert self._work is not None
        self._work.reset()
        return profiled(self._work.call, self._work.device, self._work.reset).peak_bytes

    def agreement(self, reference: str) -> object:
        assert self._work is not None and self._config is not None
        return agreement(self._work, self._config, reference)

    def output_values(self, number: int) -> str:
        assert self._outputs is not None
        return self._outputs.values(number)

    def dispatched(self, file: str, config_id: str, grad_input: int, variant: str) -> list[str]:
        self.file = file
        work = cases.build(loading.find(file, config_id, variant), grad_input)
        work.reset()
        return sorted(set(profiled(work.call).operators))

    def profile(self, calls: int, trace: bool = False) -> object:
        assert self._work is not None
        self._was_profiled |= self._work.device != "cpu"
        return profile_calls(self._work, calls, trace)

    def describe_call(self) -> object:
        assert self._work is not None
        self._work.reset()
        allocations = profiled(self._work.call, self._work.device, self._work.reset).allocations
        python = python_calls(self._work)
        return {"allocations": allocations, "python": python, "configuration": configuration()}

    def record(self, file: str, config_id: str, grad_input: int, variant: str) -> object:
        self.file, config = file, loading.find(file, config_id, variant)
        lines = record(functools.partial(cases.build, config, grad_input))
        return lines | {"imports": imports_for(lines, loading.ROOT / config.file)}

    def aten_operators(self) -> dict[str, bool]:
        return build.aten_operators()

    def release(self) -> bool:
        """End the case. Return whether it is fit for another: a script cannot run twice."""
        is_script = self._config and issubclass(self._config.benchmark, ScriptCall)
        is_spent = is_script or self._was_profiled
        used = self._work.device if self._work else "cpu"
        self._work = self._run = self._inspect = self._outputs = self._config = None
        gc.enable()
        gc.collect()
        gc.freeze()
        for backend in {*devices.started_back_ends(), devices.backend_of(used)} - {None}:
            backend.synchronize()  # Raises after a fault of the device, which ends this probe.
            getattr(backend, "empty_cache", bool)()
        return not is_spent and (not self._switches or self._switches.are_unchanged())

    def _use(self, threads: int, cores: list[int]) -> None:
        if self._shared != (threads, cores):
            self._shared = threads, cores
            torch.set_num_threads(threads)
            # Woken as a batch, it lets the parent that has asked it fall asleep first. Otherwise
            # that would finish its turn in the midst of one block in ten.
            with contextlib.suppress(OSError, AttributeError):
                policy = os.SCHED_BATCH if threads == 1 else os.SCHED_OTHER
                os.sched_setscheduler(0, policy, os.sched_param(0))
            for thread in Path("/proc/self/task").iterdir() if cores else ():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), cores)

    def _serve(self, requests: BinaryIO, replies: BinaryIO) -> None:
        self._pipes = requests, replies
        for line in requests:
            self._request = json.loads(line)
            while True:
                with contextlib.suppress(holding.Leave):  # It comes with the next request.
                    self._answer(self._request)
                    break

    def _stay(self) -> NoReturn:
        """Within a script's call of its timer, prepare again and answer until the case ends."""
        self._answer(self._request)
        for line in self._pipes[0]:
            self._request = json.loads(line)
            if self._request["do"] in ("release", "prepare"):
                raise holding.Leave
            self._answer(self._request)
        os._exit(0)

    def _answer(self, request: dict[str, Any]) -> None:
        self._request, arguments = request, dict(request)
        do = arguments.pop("do")
        try:
            with holding.staying(self._stay if do == "prepare" else None):
                reply = {"value": getattr(self, do)(**arguments)}
        except holding.Leave:
            raise
        except Unsupported as error:
            reply = {"status": "skipped", "message": str(error)}
        except Uncapturable as error:
            reply = {"status": UNCAPTURABLE, "message": str(error)}
        except SystemExit as error:
            reply = {"status": "crashed", "message": failure_in_words(error, self.file)}
        except BaseException as error:
            reply = {"status": "error", "message": failure_in_words(error, self.file)}
        self._pipes[1].write(MARK + json.dumps(reply).encode() + b"\n")
        self._pipes[1].flush()


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    Session()._serve(requests, replies)
