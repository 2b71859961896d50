"""A target's interpreter, and what a probe in it is shown."""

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

# They lie side by side. Importing one to find it would load torch, or another harness of its name.
PROBE_HOME = Path(opbench_probe.__file__).parent.parent
_PACKAGES = ("opbench_probe", "operator_benchmark", "benchmark_caffe2", "opbench_suite")
_AS_OPBENCH = "opbench_probe/functions/in_target.py"
_MAIN = "import sys\nfrom opbench_probe.entry import main\nmain(int(sys.argv[1]))\n"
_WITHHELD = ("AWS_", "PREFECT_", "OPBENCH_")  # Credentials, which an error's text might carry off.
UTF_8 = "utf-8:backslashreplace"
_WORKERS_OWN = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")

# Left alone, an allocator hands large blocks back to the system in some processes and not in
# others, and those that do spend most of each call on page faults. Blocks over 32 MB are still
# mapped afresh, as they are for every user of glibc.
FIXED_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),  # The most that every glibc accepts.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "MIMALLOC_PURGE_DELAY": "-1",  # Arm builds of torch use mimalloc.
}


@dataclass(frozen=True)
class ExpectedBuild:
    """The earlier build that a target stands for."""

    build_id: str
    parts: dict[str, str]
    copy: str | None  # The key of the kept copy that is run in the target's place.


@dataclass(frozen=True)
class Target:
    """What to time. With requirements it is installed first: see `opbench_tasks.targets`."""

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
    imports: tuple[str, ...] = ()  # Modules that come before all else, such as a back end.
    # What resolving the requirements found: a constraints file's lines, the checkouts' commits.
    pins: tuple[str, ...] = ()
    commits: dict[str, str] = field(default_factory=dict)
    cloned: bool = False  # Its commits were chosen, and are built outside the checkouts.
    sources: str = field(default="", compare=False)  # The digest of what its build step reads.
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
                why += ", and no ref of a git repository here: a remote branch must be fetched"
            raise UsageError(why)
        return str(python)

    def thread_count(self, timing: Timing) -> int:
        return self.threads or timing.threads

    def environment(self, without: Container[str] = ()) -> dict[str, str]:
        """Return the environment variables for whatever runs in the target."""
        own = self.interpreter() == sys.executable and not self.is_installed_by_us
        withheld = _WITHHELD if own else _WITHHELD + _WORKERS_OWN
        of_a_hook = _repository_variables() if any(k.startswith("GIT_") for k in os.environ) else ()
        return {
            k: v
            for k, v in os.environ.items()
            if not (k.startswith(withheld) or k in without or k in of_a_hook or is_withheld(k))
        }

    def own_variables(self) -> dict[str, str]:
        """Return its `env`, with the secrets that it names. Only a child may get them."""
        imports = {IMPORTS: json.dumps(self.imports)} if self.imports else {}
        return {name: revealed(value) for name, value in self.env.items()} | imports


@functools.cache
def _repository_variables() -> set[str]:
    """Name those by which git ties a hook to its repository. They would outrank `git -C`.

    Settings stay, as they do when git itself enters a submodule: they may hold credentials.
    """
    with suppress(OSError, subprocess.CalledProcessError):
        names = subprocess.check_output(["git", "rev-parse", "--local-env-vars"], text=True)
        return set(names.split()) - {"GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"}
    return set()


@contextmanager
def private_copy(main: str = _MAIN) -> Iterator[Path]:
    """A folder that Python can run, holding the probe's packages and nothing else of ours."""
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
    environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # It leaves no process beside the timing.
    environment["PYTHONIOENCODING"] = UTF_8  # What a benchmark prints must not fail it.
    if timing.unguarded_scripts:
        environment[UNGUARDED] = "1"
    if timing.writable:
        environment[WRITABLE] = json.dumps(timing.writable)
    return environment | target.own_variables()


def launch_recipe(
    target: Target, environment: dict[str, str], code: Path, hash_seed: int
) -> tuple[list[str], dict[str, str]]:
    """An interpreter's command and environment. Each call gives it another layout in memory."""
    # Each side compiles for itself, from nothing.
    own = {"TORCHINDUCTOR_CACHE_DIR": str(code / "compiled")} | target.own_variables()
    own["PYTHONHASHSEED"] = str(hash_seed)
    own["PROBE_PADDING"] = "x" * random.randrange(4096)  # Shifts the stack.
    heap_offset_bytes = random.randrange(1024, 1 << 16)
    return [target.interpreter(), str(code), str(heap_offset_bytes)], environment | own


def allocator_setting(timing: Timing) -> str:
    """Return the allocator to record. The variables mean nothing to that of macOS."""
    return "fixed" if timing.fix_allocator and sys.platform == "linux" else "default"
