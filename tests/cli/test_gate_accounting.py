"""The gate accounts for every case of an untidy repository, and passes what changes no code."""

import itertools
import json
import os
import subprocess
import textwrap

import pytest

from opbench_tasks.base.cases import Selection
from opbench_tasks.base.errors import UsageError
from opbench_tasks.discovery.suite import suite_files
from tests.conftest import Environment, Repository

QUICK = {
    "OPBENCH_TIMING__PROCESSES": "1",
    "OPBENCH_COMPARE__THRESHOLD_PERCENT": "40",
    "OPBENCH_COMPARE__INSTALLATION_BIAS_PERCENT": "5",
}
SPIN = """
import time
def {name}(*_):
    end = time.perf_counter() + {ms} / 1e3
    while time.perf_counter() < end:
        pass
"""
INPUTS = "import torch\ndef inputs(): return torch.zeros({})\n"


def spinning(ms, name="op"):
    return SPIN.format(name=name, ms=ms)


def benchmark(name, top, call="op(x)", inputs="torch.zeros(4)"):
    source = f"import opbench, torch\n{top}\n@opbench.benchmark\ndef {name}():\n    x = {inputs}\n"
    return {f"benchmarks/{name}.py": f"{source}    return lambda: {call}\n"}


def or_a_fallback(module):
    return f"try:\n    from {module} import op\nexcept ImportError:\n    from plain import op\n"


def gate(environment, repository, *flags):
    command = environment.python, "-P", "-m", "opbench", "compare", "main", ".", *flags
    options = {"cwd": repository.folder, "env": os.environ | QUICK, "capture_output": True}
    done = subprocess.run([*command, "--suite=benchmarks"], text=True, **options)
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture
def untidy(tmp_path):
    """All the benchmarks but one run other code than that of the commit."""
    environment, repository = Environment(tmp_path / "env"), Repository(tmp_path / "source")
    environment.install("copied", {"copied/__init__.py": spinning(0.2)})
    environment.install("acme_ops", {"acme/kernels.py": spinning(0.2)})
    environment.install("pinned", {"pinned.py": spinning(0.2)}, version="2")
    environment.install("loosened", {"loosened.py": spinning(0.2)}, version="2")
    Repository(tmp_path / "vendor").commit(spinning(0.2))
    repository.git("submodule", "add", "-q", tmp_path / "vendor", "vendor")
    repository.commit(
        **{
            ".gitignore": "_generated.py\n*.so",
            "_generated.py": spinning(0.2),
            "plain.py": spinning(0.2),
            "lazy.py": f"def op(x):\n{textwrap.indent(or_a_fallback('_generated'), '  ')}  op(x)",
            "python/pyproject.toml": "[project]",
            "python/copied/__init__.py": spinning(0.2),
            "csrc/setup.py": "import setuptools; setuptools.setup(name='acme-ops')",
            "native/__init__.py": spinning(0.2),
            "native/libfast.so": "",
            "requirements.txt": "-r lists/base.txt\n-e .",
            "lists/base.txt": "pinned==1 \\\n  --hash=sha256:0  # For now.\nloosened>=1\nunused==1",
        },
        **benchmark("installed", "from copied import op"),
        **benchmark("namespace", "from acme.kernels import op"),
        **benchmark("by_path", "from native import op"),
        **benchmark("ignored", "from lazy import op"),
        **benchmark("submodule", or_a_fallback("vendor.ops")),
        **benchmark("requirement", "from pinned import op"),
        **benchmark("sound", "import loosened\n" + or_a_fallback("absent")),
    )
    repository.git("submodule", "deinit", "-q", "vendor")
    return environment, repository


@pytest.mark.slow
def test_a_case_that_ran_other_code_than_the_commits_is_unchecked(untidy):
    moved = "pinned==2\nloosened>=2\nunused==2\n"
    untidy[1].write({"python/copied/__init__.py": spinning(0.8), "lists/base.txt": moved})
    done = gate(*untidy, "--format=json")
    rows = {row["case_name"]: row for row in json.loads(done.stdout)}
    assert {name: (row["outcome"], row["reason_code"]) for name, row in rows.items()} == {
        "installed": ("unchecked", "installed_copy"),
        "namespace": ("unchecked", "installed_copy"),
        "by_path": ("unchecked", "ignored_file"),
        "ignored": ("unchecked", "ignored_file"),
        "submodule": ("unchecked", "empty_submodule"),
        "requirement": ("unchecked", "moved_requirement"),
        "sound": ("checked", None),
    }
    assert "baseline requires pinned==1, but ran pinned 2" in rows["requirement"]["reason"]
    assert "git submodule update" in rows["submodule"]["remedy"]
    assert done.returncode == 1


@pytest.mark.slow
def test_a_change_to_docs_and_benchmarks_passes_even_there(untidy):
    untidy[1].write({"README.md": "Words", "docs/conf.py": "project = 'x'"})
    untidy[1].write({"tests/test_x.py": "", "mkdocs.yml": "", "CHANGES.txt": ""})
    untidy[1].write(benchmark("added", "from plain import op"))
    untidy[1].write(benchmark("sound", "from plain import op", call="[op(x), op(x), op(x)]"))
    untidy[1].write({"benchmarks/scripts/broken.py": "import absent"})
    done = gate(*untidy, "--exclude=scripts")
    first_line = "8 same, the outputs of 8 not checked (no number to compare)"
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, first_line)


@pytest.mark.slow
def test_each_case_is_accounted_for_when_the_benchmarks_change_too(tmp_path):
    def files(ms, size, name):
        return {
            "plain.py": spinning(0.2),
            "library.py": spinning(ms, name),
            "mended.py": spinning(0.2) if name == "new" else "def op(x): 1 / 0",
            "benchmarks/_kernel.py": spinning(ms),
            "benchmarks/_inputs.py": INPUTS.format(size),
            "benchmarks/_both.py": INPUTS.format(size) + spinning(ms),
            **benchmark("renamed", "import library", f"library.{name}(x)"),
            **benchmark("reshaped", "import library", f"library.{name}(x)", f"torch.zeros({size})"),
            **benchmark("helper", "from _kernel import op"),
            **benchmark("inline", f"MS = {ms}\nif True:{textwrap.indent(spinning('MS'), ' ')}"),
            **benchmark(
                "resized", "from plain import op\nimport _inputs", inputs="_inputs.inputs()"
            ),
            **benchmark("both", "from _both import op, inputs", inputs="inputs()"),
            **benchmark("mended", "from mended import op"),
            **benchmark("broken", "", "1 / 0"),
        }

    environment, repository = Environment(tmp_path / "env"), Repository(tmp_path / "source")
    repository.commit(**files(0.2, 4, "old"), **benchmark("deleted", "from plain import op"))
    repository.write(files(0.8, 8, "new") | {"benchmarks/deleted.py": None})
    repository.write(benchmark("added", "import library", "library.new(x)"))
    (repository.folder / "benchmarks/moved").mkdir()
    repository.git("mv", "benchmarks/renamed.py", "benchmarks/moved/other_name.py")
    repository.write({"benchmarks/unrelated.py": "import absent"})
    done = gate(environment, repository)
    first_line, *sections = done.stdout.split("\n\n")
    assert first_line == (
        "3 slower, 4 unchecked, 1 new, 1 removed, 1 same, "
        "the outputs of 6 not checked (no number to compare), 1 file failed to import"
    )
    under = {title: text.splitlines() for title, text in itertools.pairwise(sections)}
    names = {title: {line.split()[0] for line in lines} for title, lines in under.items()}
    assert names["Slower"] == {"case", "renamed", "helper", "inline"}
    assert [names[title] - {"case"} for title in ("New", "Removed", "Same")] == [
        {"added"},
        {"deleted"},
        {"resized"},
    ]
    for said in (
        "both forward\n  Why: the change edits benchmarks/_both.py",
        "broken forward\n  Why: it fails on both sides: error: broken.py:6: ZeroDivisionError",
        "mended forward\n  Why: it fails on the baseline: error: mended.py:6: ZeroDivisionError",
        "reshaped forward\n  Why: the baseline's benchmark makes the inputs float32[4], "
        "not float32[8]",
        "pass --exclude",
    ):
        assert said in done.stdout
    assert done.returncode == 1


@pytest.mark.slow
def test_edits_to_the_benchmarks_of_a_library_pass_and_are_named(tmp_path):
    def files(size, dimension):
        sizes = (
            "import json, pathlib\nS = json.loads(pathlib.Path('benchmarks/s.json').read_text())"
        )
        wrapper = f"import library\ndef run(x): return library.total(x, {dimension})"
        square = "torch.rand(4, 4)"
        return {
            "library.py": spinning(0.2) + "def total(x, dim): op(); return x.sum(dim)",
            "benchmarks/common.py": INPUTS.format(size),
            "benchmarks/s.json": f"[{size}]",
            "benchmarks/axis.py": f"import opbench, library\n{sizes}\n@opbench.benchmark(n=S)\n"
            "def axis(n): return library.op",
            "tests/helpers.py": INPUTS.format(size),
            **benchmark("wrapper", wrapper, "run(x)", square),
            **benchmark(
                "package",
                "from library import op\nimport benchmarks.common as c",
                inputs="c.inputs()",
            ),
            **benchmark(
                "of_tests", "from library import op\nimport tests.helpers as h", inputs="h.inputs()"
            ),
        }

    environment, repository = Environment(tmp_path / "env"), Repository(tmp_path / "source")
    repository.commit(**files(4, 0))
    repository.write(files(8, 1))
    done = gate(environment, repository)
    first_line = "2 new, 1 removed, 2 same, the outputs of 1 not checked (no number to compare)"
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, first_line)
    assert "not compared: benchmarks/common.py, benchmarks/wrapper.py" in done.stdout


@pytest.mark.parametrize(
    ("patterns", "left"),
    [
        (["b.py"], ["a.py", "slow/c.py"]),
        (["slow"], ["a.py", "b.py"]),
        (["slow/"], ["a.py", "b.py"]),
        (["benchmarks/slow/*.py", "a*"], ["b.py"]),
        (["{top}/benchmarks/b.py"], ["a.py", "slow/b.py", "slow/c.py"]),
        (["above"], ["a.py", "b.py", "slow/b.py", "slow/c.py"]),
    ],
)
def test_exclude_leaves_out_files_and_folders(tmp_path, patterns, left):
    suite = tmp_path / "above/benchmarks"
    (suite / "slow").mkdir(parents=True)
    for name in "a.py", "b.py", "slow/b.py", "slow/c.py":
        (suite / name).touch()
    exclude = tuple(pattern.format(top=suite.parent) for pattern in patterns)
    assert suite_files(Selection(suite=(str(suite),), exclude=exclude)) == [
        str(suite / name) for name in left
    ]
    with pytest.raises(UsageError, match="--exclude leaves no file"):
        suite_files(Selection(suite=(str(suite),), exclude=("*.py",)))
