"""What interpreters import ahead of a file, with real probes. Each import is written down."""

import json
import textwrap

import pytest

from opbench_probe.base.file_top import leading_imports, leading_statements
from opbench_tasks.base.cases import Selection
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave

TIMING = Timing(processes=2, rounds=3, block_ms=0.2, inspect=False)
NOTE = """
import os
def note(*what):
    with open(os.environ["NOTES"], "a") as file:
        print(__import__("json").dumps([*what, os.getpid()]), file=file)
"""
SLOW = "import time, noting\nnoting.note(__name__)\ntime.sleep(0.15)\n"
CASE = """
import noting, opbench
noting.note("top of {name}")
@opbench.benchmark(n=[1, 2])
def {name}(n):
    {check}
    return lambda: None
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    (folder / "noting.py").write_text(NOTE)
    return folder


@pytest.fixture(scope="module")
def wave(installed):
    env = {"PYTHONPATH": str(installed), "NOTES": str(installed / "notes")}
    with open_wave([Target(env=env)], TIMING) as wave:
        yield wave


@pytest.fixture
def run(wave, installed, tmp_path):
    """Plan the files, time them in two waves, and return the processes that noted each thing."""

    def run(libraries, neighbours=(), **files):
        (installed / "notes").write_text("")
        for folder, sources in (installed, libraries), (tmp_path, dict(neighbours)):
            for name, source in sources.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_text(source)
        for name, (top, check) in files.items():
            text = textwrap.dedent(top) + CASE.format(name=name, check=check or "pass")
            (tmp_path / f"{name}.py").write_text(text)
        wave.renew(interpreters=False)
        suite = tuple(str(tmp_path / f"{name}.py") for name in files)
        cases = discover(wave, Selection(suite=suite)).cases
        assert len(cases) == 2 * len(files)
        for _ in range(2):
            wave.renew(interpreters=False)
            timed = wave.measure_each([Job(case) for case in cases])
            assert [m.error for one in timed for m in one.measurements] == [None] * len(cases)
        notes = {}
        for *what, pid in map(json.loads, (installed / "notes").read_text().splitlines()):
            notes.setdefault(what[0], []).append(pid)
        return notes

    return run


def test_a_library_is_imported_once_in_each_interpreter_and_a_files_top_in_each_probe(run):
    notes = run({"shared.py": SLOW}, a=("import shared", ""), b=("import os, shared", ""))
    assert len(notes["shared"]) == TIMING.processes
    for top in notes["top of a"], notes["top of b"]:
        assert len(top) == len({*top}) > 2 * TIMING.processes
        assert {*top}.isdisjoint(notes["shared"])


@pytest.mark.parametrize(
    "top",
    [
        "from beside import SEEN",
        "import helper\nfrom helper import SEEN",
        "import os\nos.environ['FOR_IT'] = '1'\nfrom beside import SEEN\nassert SEEN",
        """
        import sys
        from pathlib import Path
        sys.path.insert(0, str(Path(__file__).parent / "source"))
        try:
            import inside
        except ImportError:
            inside = None
        assert inside
        """,
    ],
)
def test_so_is_one_that_the_file_first_makes_ready_for(run, top):
    library = f"{SLOW}SEEN = __import__('os').environ.get('FOR_IT')\nnoting.note('library')"
    near = {"beside.py": library, "source/inside.py": library, "helper.py": "from beside import *"}
    assert len(run({}, near, a=(top, ""))["library"]) == TIMING.processes


def test_what_a_library_sets_reaches_only_the_files_that_import_it(run):
    sets = f"{SLOW}import os, torch\ntorch.patched = os.environ['SET_BY_IT'] = '1'"
    looks = "assert [hasattr(torch, 'patched'), 'SET_BY_IT' in os.environ] == [{}] * 2"
    notes = run(
        {"meddling.py": sets},
        a=("import os, torch, meddling", looks.format(True)),
        b=("import os, torch", looks.format(False)),
    )
    assert len(notes["meddling"]) == TIMING.processes


@pytest.mark.parametrize(
    ("name", "source", "check"),
    [
        (
            "threaded",
            "import threading\n(T := threading.Timer(99, print)).start()",
            "assert threaded.T.is_alive()",
        ),
        ("reading", "F = open(__file__)", "assert reading.F.readable()"),
        ("mapping", "import mmap\nM = mmap.mmap(-1, 8)", ""),
        ("scratch", "import os, tempfile\ntempfile.mkdtemp(dir=os.path.dirname(__file__))", ""),
        ("parallel", "import torch\ntorch.set_num_threads(2)\ntorch.ones(1 << 22).exp()", ""),
    ],
)
def test_a_library_that_forks_cannot_share_is_imported_by_each_probe_and_no_more(
    run, name, source, check
):
    notes = run({f"{name}.py": SLOW + source}, a=(f"import {name}", check))
    assert sorted(notes[name]) == sorted(notes["top of a"])


def test_a_library_that_draws_numbers_leaves_the_file_those_that_it_would_have(run):
    top = """
    import drawing, random, zlib
    expected = random.Random(zlib.crc32(b"a"))
    assert [drawing.FIRST, random.random()] == [expected.random(), expected.random()]
    """
    assert run({"drawing.py": f"{SLOW}import random\nFIRST = random.random()"}, a=(top, ""))


def test_a_file_keeps_the_cases_of_the_files_that_it_imports(wave, tmp_path):
    (tmp_path / "inner.py").write_text(SLOW + CASE.format(name="inner", check="pass"))
    (tmp_path / "outer.py").write_text("import inner")
    cases = discover(wave, Selection(suite=(str(tmp_path / "outer.py"),))).cases
    assert [wave.measure(case)[0].status for case in cases] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("name", "patch"),
    [
        ("lazy", ""),
        ("patched", "patched.f = abs"),
        ("moved", "__import__('sys').path.insert(0, '/another')"),
    ],
)
def test_what_init_imports_is_preloaded_unless_the_file_patches_a_module(run, name, patch):
    parts = {f"{name}/part{n}.py": "" for n in range(120)}
    imports = "".join(f"from . import part{n}\n" for n in range(120))
    parts[f"{name}/model.py"] = f"{SLOW}{imports}from . import f"
    parts[f"{name}/__init__.py"] = "def f(): ..."
    check = f"import {name}.model as model; assert (model.f is abs) == {'abs' in patch}"
    notes = run(parts, a=(f"import {name}\n{patch}", check))
    imported_by_probes = {*notes[f"{name}.model"]} & {*notes["top of a"]}
    assert (imported_by_probes == {*notes[f"{name}.model"]}) == bool(patch)


def test_what_init_imports_after_setting_a_variable_is_not_preloaded(run):
    parts = {f"late/part{n}.py": "" for n in range(120)}
    imports = "".join(f"from . import part{n}\n" for n in range(120))
    parts["late/__init__.py"] = f"{SLOW}{imports}SEEN = __import__('os').environ.get('BACKEND')"
    check = "os.environ['BACKEND'] = 'own'; import late; assert late.SEEN == 'own'"
    notes = run(parts, a=("import os", check))
    assert {*notes["late"]} <= {*notes["top of a"]}


@pytest.mark.parametrize(
    ("source", "statements", "imports"),
    [
        ('"""Doc."""\nimport a, b.c\nfrom d import e\nX = 1', 3, ["a", "b.c", "d"]),
        ("import a\nos.environ['B'] = '1'\nimport b", 3, ["a"]),
        ("import a\nos.environ['B'] = os.environ['B'] + '1'\nimport b", 1, ["a"]),
        ("import a\na.set_mode(1)\nimport b", 1, ["a"]),
        ("import a\na.mode = 1\nimport b", 1, ["a"]),
        ("import a\nos.remove('results')\nimport b", 1, ["a"]),
        ("import a\nif (:", 0, []),
    ],
)
def test_only_statements_that_can_run_twice_run_ahead(tmp_path, source, statements, imports):
    (file := tmp_path / "file.py").write_text(source)
    assert len(leading_statements(file)) == statements
    assert [module for module, _ in leading_imports(file)] == imports
