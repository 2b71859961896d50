"""The reproducer of a library's case calls that library."""

import json
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

from opbench_tasks.base.cases import Selection
from opbench_tasks.cause.inquiry import recorded_lines
from opbench_tasks.cause.reproducer import write_script
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave

LIBRARY = """
import enum, functools, torch

def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

class Mode(enum.Enum):
    FAST = 1

def scale(x, factor=2, mode=None):
    for _ in range(PAUSE):
        pass
    return x * factor

@logged
def other(x): return x

@logged
def shift(x, by): return x + by

def lazily(x):
    yield x.sin()

class Net(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(width, width))
    @classmethod
    def small(cls): return cls(4)
    def forward(self, x): return {"out": self.layers(x)}
"""
DECORATED = """
import opbench, torch, lib
@opbench.benchmark()
def work():
    x = torch.rand(4)
    {}
    return lambda: {}
"""


def install(folder, pause=0):
    (folder / "lib").mkdir(parents=True)
    (folder / "lib/__init__.py").write_text("from lib._inner import *")
    (folder / "lib/_inner.py").write_text(LIBRARY.replace("PAUSE", str(pause)))
    return str(folder)


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return Target(env={"PYTHONPATH": install(tmp_path_factory.mktemp("site"))})


@pytest.fixture(scope="module")
def wave(target):
    with open_wave([target, target], Timing(processes=1)) as wave:
        yield wave


@pytest.fixture
def record(wave, tmp_path):
    def lines_of(source, direction="forward"):
        (file := tmp_path / "perf/work.py").parent.mkdir()
        file.write_text(textwrap.dedent(source))
        wave.close()
        cases = discover(wave, Selection(suite=(str(file),))).cases
        return recorded_lines(next(c for c in cases if c.direction == direction), wave)

    return lines_of


@pytest.mark.parametrize(
    ("setup", "call", "made", "written"),
    [
        ("", "lib.scale(x)", [], "t1 = lib.scale(t0)"),
        (
            "",
            "lib.scale(x, 3, lib.Mode.FAST)",
            [],
            "t1 = lib.scale(t0, factor=3, mode=lib.Mode.FAST)",
        ),
        ("", "lib.shift(x, by=1)", [], "t1 = lib.shift(t0, by=1)"),
        ("m = lib.Net(4).eval()", "m(x)", ["t1 = lib.Net(4)", "t1.eval()"], "t2 = t1(t0)"),
        ("m = lib.Net.small()", "m.forward(x)", ["t1 = lib.Net.small()"], "t2 = t1.forward(t0)"),
    ],
)
def test_the_outermost_calls_are_written_down(record, setup, call, made, written):
    lines = record(DECORATED.format(setup, call))
    assert (lines.imports, lines.setup[1:], lines.call) == (["import lib"], made, [written])


def test_a_backward_goes_through_the_library(record):
    lines = record(DECORATED.format("m = lib.Net(4)", "m(x)"), "backward")
    text = "\n".join([*lines.setup, *lines.call])
    assert "lib.Net(4)" in text and "['out']" in text and "linear" not in text


@pytest.mark.parametrize(
    "source",
    [
        "import lib, torch\ndef test_it(benchmark):\n    benchmark(lib.Net(4), torch.rand(4))",
        "import lib, torch\nfrom torch.utils.benchmark import Timer\n"
        "m, x = lib.Net(4), torch.rand(4)\nTimer('m(x)', globals=globals()).timeit()",
    ],
)
def test_the_objects_of_a_test_or_a_script_are_made_again(record, source):
    lines = record(source)
    assert any("lib.Net(4)" in line for line in lines.setup) and len(lines.call) == 1


def test_a_script_uses_the_arguments_that_a_setup_makes(record, target):
    lines = record(
        "import lib, torch\ndef test_it(benchmark):\n"
        "    benchmark.pedantic(lib.scale, setup=lambda: ((torch.rand(4),), {}))"
    )
    script = write_script(SimpleNamespace(device="cpu"), lines, kind="slower", threads=1, call_us=9)
    env = os.environ | target.env
    shown = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert "lib.scale(" in script and " us with torch" in shown


def test_what_cannot_be_written_is_replayed_in_torch(record):
    lines = record(DECORATED.format("", "next(lib.lazily(x))"))
    assert (lines.imports, lines.call) == ([], ["t1 = t0.sin()"])


def test_the_script_shows_a_slowdown_in_python(opbench, tmp_path):
    (tmp_path / "work.py").write_text(DECORATED.format("", "lib.scale(x)"))
    (tmp_path / "c.toml").write_text(
        "timing.processes = 2\n"
        "compare = { threshold_percent = 70, installation_bias_percent = 15 }\n"
        f"targets.old.env.PYTHONPATH = '{install(tmp_path / 'old')}'\n"
        f"targets.new.env.PYTHONPATH = '{install(tmp_path / 'new', 9000)}'\n"
    )
    flags = "--suite=work.py", "--case=work", "--config=c.toml", "--output=out", "--format=json"
    assert json.loads(opbench("explain", "old", "new", *flags).stdout)
    script = (tmp_path / "out/reproduce.py").read_text()
    assert "This script shows the slowdown" in script and "lib.scale(" in script
