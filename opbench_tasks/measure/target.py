"""Describes a target, and the command, environment and code that its probes start with."""

import functools
import json
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import opbench_probe
from opbench_probe.base.protocol import IMPORTS, UNGUARDED, WRITABLE
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.base.secrets import is_withheld, revealed
from opbench_tasks.measure.timing import Timing

# The probe's packages all lie in this folder. Finding the others by importing them would load
# torch, or another benchmark harness of the same name.
PROBE_HOME = Path(opbench_probe.__file__).parent.parent
_PACKAGES = ("opbench_probe", "operator_benchmark", "benchmark_caffe2", "opbench_suite")
_AS_OPBENCH = "opbench_probe/functions/in_target.py"
_MAIN = "import sys\nfrom opbench_probe.entry import main\nmain(int(sys.argv[1]))\n"
# These hold credentials, which could leak through an error message.
_WITHHELD = ("AWS_", "PREFECT_", "OPBENCH_")
UTF_8 = "utf-8:backslashreplace"
_WORKERS_OWN = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")

# By default, the allocator returns large blocks to the system in some processes but not in others,
# and the former spend most of each call on page faults. These settings prevent that. Blocks over 32
# MB are still mapped afresh, as they are for every user of glibc.
FIXED_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),  # The highest value that every glibc accepts.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "MIMALLOC_PURGE_DELAY": "-1",  # Arm builds of torch use mimalloc.
}


@dataclass(frozen=True)
class ExpectedBuild:
    """Identifies the earlier build that a target must contain when it is opened."""

    build_id: str
    parts: dict[str, str]
    copy: str | None  # The cache key of a kept copy to run instead of the target.


@dataclass(frozen=True)
class Target:
    """A Python environment to benchmark, with the settings for running it.

    If it has `requirements` or a `build` command, `opbench_tasks.targets` installs it first.
    """

    name: str = field(default="current", compare=False)
    python: str | None = None  # An interpreter or environment; by default opbench's own.
    env: dict[str, str] = field(default_factory=dict)
    threads: int | None = None
    packages: tuple[str, ...] = ()
    checkouts: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    index: str | None = None
    extra_indexes: tuple[str, ...] = ()
    pre: bool = False
    build: str | None = None
    build_folder: str | None = None
    imports: tuple[str, ...] = ()  # Modules to import first, such as a hardware back end.
    # Filled in by resolving: the lines of a pip constraints file, and each checkout's commit.
    pins: tuple[str, ...] = ()
    commits: dict[str, str] = field(default_factory=dict)
    cloned: bool = False  # Whether the commits are built in clones instead of in the checkouts.
    # A digest of the files that the build step reads.
    sources: str = field(default="", compare=False)
    wheels: dict[str, str] = field(default_factory=dict, compare=False)  # Hashes, by file name.
    expected: ExpectedBuild | None = None

    @property
    def is_installed_by_us(self) -> bool:
        return bool(self.requirements or self.build)

    def interpreter(self) -> str:
        path = Path(self.python or sys.executable)
        python = path / "bin" / "python" if path.is_dir() else path
        if not (python.is_file() and os.access(python, os.X_OK)):
            why = f"target {self.name!r}: {python} is not a program that can be run"
            if path.is_dir():
                why += ". For a source folder, give a table under [targets] a `build` or a "
                why += "PYTHONPATH; or run opbench in its git repository, and give `.`"
            elif not path.exists():
                why += (
                    ", nor a git ref in the current repository (a remote branch must be fetched "
                    "first)"
                )
            raise UsageError(why)
        return str(python)

    def thread_count(self, timing: Timing) -> int:
        return self.threads or timing.threads

    def environment(self, without: Container[str] = ()) -> dict[str, str]:
        """Return this process's environment, minus what the target must not inherit.

        That is credentials, the names in `without`, and variables that point to the worker's own
        Python or git repository.
        """
        own = self.interpreter() == sys.executable and not self.is_installed_by_us
        withheld = _WITHHELD if own else _WITHHELD + _WORKERS_OWN
        of_a_hook = _repository_variables() if any(k.startswith("GIT_") for k in os.environ) else ()
        return {
            k: v
            for k, v in os.environ.items()
            if not (k.startswith(withheld) or k in without or k in of_a_hook or is_withheld(k))
        }

    def own_variables(self) -> dict[str, str]:
        """Return the variables that the target sets, with `env:NAME` references resolved.

        The result may contain secrets, so pass it only to a child process, and never log or store
        it.
        """
        imports = {IMPORTS: json.dumps(self.imports)} if self.imports else {}
        return {name: revealed(value) for name, value in self.env.items()} | imports


@functools.cache
def _repository_variables() -> set[str]:
    """Return the variables, such as GIT_DIR, by which git ties a hook to its repository.

    If a child process inherited them, they would override `git -C`. The variables that carry git's
    configuration are left out, as they are when git enters a submodule, because they may hold
    needed credentials.
    """
    with suppress(OSError, subprocess.CalledProcessError):
        names = subprocess.check_output(["git", "rev-parse", "--local-env-vars"], text=True)
        return set(names.split()) - {"GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"}
    return set()


@contextmanager
def private_copy(main: str = _MAIN) -> Iterator[Path]:
    """Yield a temporary folder with a copy of the probe's packages, runnable as `python FOLDER`.

    `main` becomes its `__main__.py`. The rest of opbench is not included.
    """
    with scratch_folder("probe") as folder:
        for package in _PACKAGES:
            shutil.copytree(PROBE_HOME / package, Path(folder, package))
        Path(folder, "opbench").mkdir()
        shutil.copy(PROBE_HOME / _AS_OPBENCH, Path(folder, "opbench", "__init__.py"))
        Path(folder, "__main__.py").write_text(main)
        yield folder


def probe_environment(target: Target, timing: Timing) -> dict[str, str]:
    environment = target.environment(timing.withheld)
    for library in ("OMP", "MKL", "OPENBLAS"):
        environment[f"{library}_NUM_THREADS"] = str(target.thread_count(timing))
    if timing.fix_allocator:
        environment |= FIXED_ALLOCATOR
    # No compile workers stay running during timing.
    environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    # Printing a non-ASCII character must not fail a benchmark.
    environment["PYTHONIOENCODING"] = UTF_8
    if timing.unguarded_scripts:
        environment[UNGUARDED] = "1"
    if timing.writable:
        environment[WRITABLE] = json.dumps(timing.writable)
    return environment | target.own_variables()


def launch_recipe(
    target: Target, environment: dict[str, str], code: Path, hash_seed: int
) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment that start an interpreter.

    Each call uses new random stack and heap offsets, so that memory layout varies between
    interpreters.
    """
    # Each build gets a separate, initially empty compilation cache.
    own = {"TORCHINDUCTOR_CACHE_DIR": str(code / "compiled")} | target.own_variables()
    own["PYTHONHASHSEED"] = str(hash_seed)
    own["PROBE_PADDING"] = "x" * random.randrange(4096)  # Shifts the stack.
    heap_offset_bytes = random.randrange(1024, 1 << 16)
    return [target.interpreter(), str(code), str(heap_offset_bytes)], environment | own


def allocator_setting(timing: Timing) -> str:
    """Return the allocator setting to record with the results: "fixed" or "default".

    The variables that fix the allocator have an effect only on Linux.
    """
    return "fixed" if timing.fix_allocator and sys.platform == "linux" else "default"
