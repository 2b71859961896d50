"""Timer scripts in real probes: what they write, what they import, and whose timers are real."""

import contextlib
import json
import shutil
import sysconfig
import textwrap
from pathlib import Path

import pytest

from opbench_probe.messages.describing import ListStrays
from opbench_probe.messages.listing import ListConfigs
from opbench_tasks.base.cases import Selection
from opbench_tasks.cause.profiles import profile
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave
from opbench_tasks.targets.code import survey
from tests.conftest import Repository
from tests.probe.test_sheltering import HAS_LANDLOCK, contents, needs_landlock

TIMING = Timing(processes=1, rounds=3, block_ms=0.2)
START = """\
import os, sys, torch
from pathlib import Path
from triton.testing import do_bench
x = torch.ones(3)
"""
REAL_MS = 42.0
TRITON = f"""
def do_bench(fn, quantiles=None):
    fn()
    return {REAL_MS}

class Mark:
    def __init__(self, fn, benchmarks):
        self.fn, self.benchmarks = fn, benchmarks
    def run(self, **kwargs): ...
"""
LIBRARY = f"""
import torch
from torch.utils.benchmark import Timer
from triton.testing import do_bench

def tuned(x, activation=abs):
    assert do_bench(lambda: activation(x)) == {REAL_MS}
    return x

def tuned_by_timer(x):
    assert Timer("x + 1", globals={{"x": x}}).timeit(1).median != 1e-3

def checkpoint(function, x):
    return function(x)

class Tuner:
    def __init__(self, kernel, timer=do_bench):
        self.kernel, self.timer = kernel, timer

    @torch.no_grad()
    def __call__(self, *arguments):
        def trial():
            self.kernel(*arguments)
        assert self.timer(trial) == {REAL_MS}

    def __getitem__(self, grid):
        return lambda *arguments: self(*arguments)

@torch.no_grad()
def time_forward(function, *inputs, label):
    def wrapped(*inputs):
        function(*inputs)
    Timer("f(*inputs)", globals={{"f": wrapped, "inputs": inputs}}, label=label).timeit(1)

def time_backward(function, x):
    y = function(x).sum()
    Timer("y.backward(retain_graph=True)", globals={{"y": y}}, label="backward").timeit(1)

def time_each(name, makers):
    for make in makers.values():
        Timer("f()", globals={{"f": make()}}, label=name).timeit(1)

def run_timers(timers):
    for timer in timers:
        timer.blocked_autorange()

class Runner:
    def __init__(self, function):
        self.function = function
    def run(self):
        do_bench(self.function)
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    write(folder / "triton/__init__.py", ""), write(folder / "triton/testing.py", TRITON)
    write(folder / "installed/__init__.py", LIBRARY)
    return Target(env={"PYTHONPATH": str(folder), "HOME": str(tmp_path_factory.mktemp("home"))})


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project").resolve()


@pytest.fixture(scope="module")
def wave(target, project):
    """All the tests share one interpreter, whose current folder is the project."""
    with pytest.MonkeyPatch.context() as patch, open_wave([target], TIMING, pinned=False) as wave:
        patch.chdir(project)
        wave.probe()
        patch.undo()
        yield wave


@pytest.fixture
def script(project, request):
    def make(source, folder="benchmarks"):
        return write(
            project / folder / f"{request.node.originalname}.py", START + textwrap.dedent(source)
        )

    return make


def cases_of(wave, file):
    wave.close()
    return discover(wave, Selection(suite=(str(file),))).cases


def test_results_survive_listing_timing_and_explaining(wave, project, script, tmp_path):
    saved = ["log.csv", "out.pt", "results/out.parquet", "timed.pt", "report.pt"]
    for name in *saved, "benchmarks/beside.csv":
        write(project / name, "real")
    write(
        project / "shared/saving.py",
        "def save(ms): open(__file__.replace('shared/saving.py', 'benchmarks/beside.csv'), 'w')",
    )
    file = script(
        """
        import pyarrow, pyarrow.parquet, types, triton.testing
        sys.path.append(str(Path(__file__).parent.parent / "shared"))
        import saving
        assert open("log.csv").read() == "real"
        log = open("log.csv", "w")
        torch.save(x, "out.pt")
        pyarrow.parquet.write_table(pyarrow.table({"ms": [1]}), "results/out.parquet")
        saving.save(1)
        def save(): torch.save(x, "timed.pt")
        print(do_bench(save), file=log, flush=True)
        def report(n, line):
            torch.save(ms := do_bench(x.cos), "report.pt")
            return ms
        plot = dict(x_names=["n"], x_vals=[1], line_arg="line", line_vals=["a"], args={})
        triton.testing.Mark(report, types.SimpleNamespace(plot_name="", **plot)).run()
        """
    )
    before = contents(project)
    cases = cases_of(wave, file)
    assert [case.case_name for case in cases] == ["save_3_cpu", "report_n1_cpu_a"]
    assert [(m.status, m.error) for case in cases for m in wave.measure(case)] == [("ok", None)] * 2
    with contextlib.chdir(project), open_wave([wave.target] * 2, TIMING) as pair:
        profile(pair, cases[1], TIMING, [trace := tmp_path / "trace.json"])
    assert "aten::cos" in {event["name"] for event in json.loads(trace.read_text())["traceEvents"]}
    assert contents(project) == before


def test_a_script_that_writes_to_hard_coded_paths_goes_on(wave, script, tmp_path):
    kept = write(tmp_path.resolve() / "results/kept.csv", "real")
    file = script(
        f"""
        import logging, numpy
        logging.basicConfig(filename="{kept}", force=True)
        os.makedirs(new := "{kept.parent}/new")
        do_bench(x.sin)
        torch.save(x * 2, new + "/x.pt"), numpy.savetxt("{kept}", [3])
        assert (torch.load(new + "/x.pt").tolist(), numpy.loadtxt("{kept}")) == ([2, 2, 2], 3)
        do_bench(x.cos)
        """
    )
    cases = cases_of(wave, file)
    assert [case.op for case in cases] == ["sin", "cos"]
    assert [(one.status, one.error) for one in wave.measure(cases[1])] == [("ok", None)]
    assert ([*kept.parent.iterdir()], kept.read_text()) == ([kept], "real")


@pytest.mark.parametrize(
    "saving",
    [
        "import io; io.FileIO(path, 'w')",
        pytest.param("import pyarrow; pyarrow.OSFile(path, 'w')", marks=needs_landlock),
    ],
)
def test_a_refused_write_is_named_and_spares_the_earlier_cases(wave, script, tmp_path, saving):
    kept = write(tmp_path.resolve() / "kept", "real")
    refusal = rf"\.py:7: opbench has refused a write to {kept}\. "
    file = script(f"path = {str(kept)!r}\ndo_bench(x.sin)\n{saving}")
    wave.close()
    [config] = wave.probe(str(file)).ask(ListConfigs(str(file)))
    assert f":7: opbench has refused a write to {kept}." in config.stopped_early

    script(f"path = {str(kept)!r}\n\n{saving}\ndo_bench(x.sin)")
    wave.close()
    with pytest.raises(ProbeFailure, match=refusal):
        wave.probe(str(file)).ask(ListConfigs(str(file)))
    assert kept.read_text() == "real"


def test_neither_a_case_nor_a_build_knows_of_the_scratch_copy(wave, project, script, tmp_path):
    native = next(Path(sysconfig.get_path("purelib")).glob("markupsafe/*.so"))
    write(project / "own/__init__.py", ""), write(project / "by_path.py", "")
    shutil.copy(native, project / "native.so")
    file = script(
        """
        import importlib.util
        from torch.utils.benchmark import Timer
        top = Path(__file__).resolve().parents[1]
        sys.path.insert(0, str(top))
        import own
        spec = importlib.util.spec_from_file_location("by_path", top / "by_path.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        torch.ops.load_library(top / "native.so")
        Path("generated.py").write_text("")
        import generated
        Timer("x + 1", globals={"x": x}, label="add", sub_label=os.getcwd()).timeit(1)
        """
    )
    [case] = cases_of(wave, file)
    assert (case.file, case.params["label"]) == (str(file), str(project))

    # It is no script, so it is loaded where it lies although it comes later.
    plain = write(
        project / "plain.py",
        f"import operator_benchmark, os\nassert os.getcwd() == '{project}'\nimport late",
    )
    other = write(
        file.with_name("other.py"), "from torch.utils.benchmark import Timer\nTimer().timeit(1)"
    )
    write(project / "late.py", "")
    code = survey(wave, [str(file), str(other), str(plain)], [], digests := tmp_path / "digests")
    paths = {Path(root.path) for root in code.roots}
    names = "own", "by_path.py", "native.so", "plain.py", "late.py"
    assert {path for path in paths if str(project) in str(path)} == {project / n for n in names}
    assert not wave.probe().ask(ListStrays([*map(str, paths), str(file)]))
    assert len([*digests.iterdir()]) >= len(names)


def test_an_extension_is_compiled_from_the_users_files_into_the_cache(wave, project, script):
    write(project / "kernel.cpp", ""), write(project / "include/kernel.h", "")
    file = script(
        """
        from torch.utils import cpp_extension
        def compile(name, sources, flags, *others, **_):
            includes, folder = [one for one in others if isinstance(one, (str, list))]
            assert [*sources, *flags, *includes] == EXPECTED
            assert Path(folder).parent == Path(cpp_extension.get_default_build_root())
            assert ".opbench-scratch" not in folder and os.listdir(folder) == []
            do_bench(x.sin)
        cpp_extension._jit_compile = compile
        places = {"extra_include_paths": ["include"], "build_directory": "."}
        cpp_extension.load("kernel", "kernel.cpp", [f"-I{os.getcwd()}"], **places)
        """.replace("EXPECTED", f"['{project}/kernel.cpp', '-I{project}', '{project}/include']")
    )
    assert [case.op for case in cases_of(wave, file)] == ["sin"]


@pytest.mark.parametrize(("name", "folder"), [("installed", "benchmarks"), ("in_the_project", ".")])
def test_a_library_that_times_for_itself_has_the_real_timer(wave, project, script, name, folder):
    write(project / "in_the_project/__init__.py", LIBRARY)
    file = script(
        f"""
        import {name} as library
        def kernel(x=x): return x
        library.tuned(x), library.tuned(x, activation=kernel), library.tuned_by_timer(x)
        library.checkpoint(library.tuned, x)
        library.Tuner(kernel)(), library.Tuner(kernel)[lambda _: 1](x)
        library.Tuner(kernel, timer=lambda trial: do_bench(trial))(x)
        assert do_bench(lambda: library.tuned(x)) == 1
        """,
        folder,
    )
    [case] = cases_of(wave, file)
    assert case.case_name == "tuned_3_cpu"
    assert [(one.status, one.error) for one in wave.measure(case)] == [("ok", None)]


TUNERS = {
    "key": "return min(WAITS, key=lambda wait: do_bench(lambda: fn(x, wait)))",
    "table": """
    times = {wait: do_bench(lambda: fn(x, wait)) for wait in WAITS}
    return min(times, key=times.get)""",
    "pairs": """
    found = []
    for wait in WAITS:
        found.append((time_of(fn, x, wait) * 1e3, wait))
    found.sort()
    return found[0][1]""",
    "loop": """
    best, best_us = None, float("inf")
    for wait in WAITS:
        time_s = Timer("fn(x, wait)", globals=dict(fn=fn, x=x, wait=wait)).timeit(3).median
        time_us = 1e6 * time_s
        if time_us < best_us:
            best, best_us = wait, time_us
    return best""",
}


@pytest.mark.parametrize("way", TUNERS)
@pytest.mark.parametrize("place", ["{}.py", "{}/__init__.py"])
def test_whatever_chooses_by_its_times_gets_measured_ones(wave, project, script, way, place):
    name = f"tuner_{way}_{len(place)}"
    write(
        project / "perf" / place.format(name),
        f"{START}from torch.utils.benchmark import Timer\nWAITS = 0.01, 0, 0.005\n"
        "def time_of(fn, *arguments): return do_bench(lambda: fn(*arguments))\n"
        f"def tune(fn, x): {TUNERS[way]}",
    )
    file = script(
        f"""
        import time
        from {name} import tune
        def kernel(x, wait): return time.sleep(wait), x.add_(torch.rand(3))
        torch.manual_seed(1)
        assert tune(kernel, x) == 0
        assert x.tolist() == [1, 1, 1]
        assert torch.rand(1) == torch.rand(1, generator=torch.manual_seed(1))
        if len(x) > 2:
            assert do_bench(x.sin) == 1
        """,
        "perf",
    )
    case = cases_of(wave, file)[-1]
    assert case.op == "sin"
    assert [(one.status, one.error) for one in wave.measure(case)] == [("ok", None)]


def test_a_library_that_is_handed_what_to_time_gives_cases(wave, project, script):
    write(
        project / "benchmarks/tools/timing.py",
        f"{START}def time_ones(n): do_bench(torch.ones(n).exp)",
    )
    file = script(
        """
        import installed
        from tools.timing import time_ones
        from torch.utils.benchmark import Timer
        def doubled(): return x * 2
        installed.time_forward(lambda x: x + 1, x, label="own")
        installed.time_forward(installed.tuned, x, label="librarys")
        installed.time_backward(torch.sin, torch.ones(2, requires_grad=True))
        installed.time_each("made", {"one": lambda: x.sin})
        installed.run_timers([Timer("x + 1", globals={"x": x}, label="ready")])
        installed.Runner(doubled).run()
        time_ones(5)
        """
    )
    ops = ["own", "librarys", "backward", "made", "ready", "doubled", "exp"]
    assert [case.op for case in cases_of(wave, file)] == ops


@pytest.mark.slow
def test_a_script_changes_neither_the_working_tree_nor_the_cached_builds(opbench, tmp_path):
    repository = Repository(tmp_path)
    write(tmp_path / "results/out.pt", "real")
    write(
        tmp_path / "benchmarks/script.py",
        f"""
        import pathlib, subprocess, sys, torch
        from torch.utils.benchmark import Timer
        sys.path.insert(0, str(top := pathlib.Path(__file__).parents[1]))
        import ops
        if {HAS_LANDLOCK}:
            subprocess.check_output(["git", "rev-parse", "HEAD"])
        assert open("results/out.pt").read() == "real"
        torch.save([], top / "results/out.pt")
        Timer("ops.wait()", globals=dict(ops=ops)).timeit(1)
        """,
    )
    waiting = "import time\ndef wait(): time.sleep({})"
    repository.commit(waiting.format(0.001))
    (tmp_path / "ops.py").write_text(waiting.format(0.01))
    cache = tmp_path.with_name(f"{tmp_path.name}-cache")
    env = {
        "OPBENCH_TIMING__PROCESSES": "1",
        "OPBENCH_CACHE__FOLDER": str(cache),
        "HOME": str(cache),
    }
    done = opbench("compare", "main", ".", "--suite=benchmarks", "--format=json", status=1, env=env)
    assert [(row["case_name"], row["verdict"]) for row in json.loads(done.stdout)] == [
        ("wait_cpu", "slower")
    ]
    saved = [*tmp_path.glob("results/*"), *cache.rglob("source/results/out.pt")]
    assert [file.read_text() for file in saved] == ["real"] * 3
