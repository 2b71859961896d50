"""What counts as a build, and its kept copy. The probes and the torch are real."""

import os
import py_compile
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path

import pytest

from opbench_probe.messages.describing import ListStrays, Root
from opbench_probe.messages.listing import ListConfigs
from opbench_probe.surveying.contents import file_digest
from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.target import ExpectedBuild, Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.builds import BuildReplaced
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.code import Code, changed_parts
from opbench_tasks.targets.copies import _copy_bytecode
from opbench_tasks.targets.keeping import beside_the_copies, keep_copy, with_copy
from opbench_tasks.targets.opening import open_target

SUITE = """
import ctypes, pathlib, beside, editable, installed
here = pathlib.Path(__file__).parent
sys.path.insert(0, str(here / "../far"))
import inserted
library = ctypes.CDLL(str(here / "../native.so"))

def lazily():
    from on_path import part
    return part.WORD

mapped = [line.split()[-1] for line in open("/proc/self/maps") if "native.so" in line][0]
words = [beside.WORD, editable.WORD, installed.WORD, inserted.WORD]
words += [open(mapped, "rb").read()[-3:].decode()]
words += [lazily()] if os.environ.get("LAZILY") else []
class Words(op_bench.TorchBenchmarkBase): pass
grid = op_bench.cross_product_configs(words=[" ".join(words)], tags=["short"])
op_bench.generate_pt_test(grid, Words)
"""
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "editable" else None
sys.meta_path.append(Finder)
"""
OWN = ["beside", "editable", "inserted", "installed", "native", "on_path"]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class Project:
    """An environment that borrows our torch, and a suite with code in every kind of place."""

    def __init__(self, folder, write_benchmark):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
        [self.site] = folder.glob("env/lib/*/site-packages")
        write(
            self.site / "lent.pth", f"{sysconfig.get_path('purelib')}\nimport __editable___finder"
        )
        write(
            self.site / "__editable___finder.py",
            FINDER.format(str(folder / "src/editable/__init__.py")),
        )
        write(self.site / "installed-1.dist-info/RECORD", "installed/__init__.py,,\n")
        write(self.site / "installed-1.dist-info/METADATA", "Name: installed\n")
        self.file = write_benchmark(folder / "suite/words.py", SUITE)
        self.target = Target("mine", str(folder / "env"), {"PYTHONPATH": str(folder / "path")})
        write(self.site / "installed/later.py", "def run(): import undeclared")
        write(self.site / "undeclared.py", "")
        write(folder / "suite/late.py", "import installed.later, pluggy\ninstalled.later.run()")
        self.say("old")

    def say(self, word):
        modules = "suite/beside.py src/editable/__init__.py far/inserted.py path/on_path/part.py"
        for path in *modules.split(), self.site / "installed/__init__.py":
            write(self.folder / path, f"WORD = {word!r}  # {word * len(word)}")
        write(self.folder / "path/on_path/__init__.py", "")
        native = next(Path(sysconfig.get_path("purelib")).glob("markupsafe/*.so"))
        (self.folder / "native.so").write_bytes(native.read_bytes() + word[-3:].encode())

    def open(self, target=None, cache=None):
        return open_target(
            target or self.target, cache or Cache(), Timing(), files=[str(self.file)]
        )

    def words(self, opened):
        [config] = opened.ask(ListConfigs(str(self.file)))
        return config.params["words"].split()


@pytest.fixture
def project(tmp_path, write_benchmark):
    return Project(tmp_path, write_benchmark)


@pytest.mark.skipif(sys.platform != "linux", reason="Linux only")
def test_a_build_is_all_the_code_that_runs_and_its_copy_outlasts_every_edit(project, monkeypatch):
    with project.open() as opened:
        keep_copy(opened)
        old = with_copy(opened)
    assert {*OWN, "torch", "sympy"} <= old.parts.keys()
    assert not {"words", "pytest", "operator_benchmark", "opbench_probe", "json"} & {*old.parts}

    monkeypatch.setenv("LAZILY", "1")  # As when another operator is chosen.
    project.file.write_text(f"{project.file.read_text()}\n# The declaring file is no part of it.")
    write(project.folder / "suite/unused.py", "")
    with project.open() as opened:
        assert opened.build.key == old.key

    project.say("anew")
    with project.open() as opened:
        assert project.words(opened) == ["anew"] * 4 + ["new", "anew"]
        assert changed_parts(old.parts, opened.build.parts) == OWN
        opened.ask(ListConfigs(str(project.folder / "suite/late.py")))
        roots = [root.path for root in opened.code.roots]
        assert opened.ask(ListStrays(roots)) == ["late.py", "undeclared.py"]
    shutil.rmtree(project.folder / "path")
    with project.open(old.as_target()) as opened:
        assert project.words(opened) == ["old"] * 6
        copy = Path(opened.ready.python)

    next(copy.rglob("beside.py")).write_text("WORD = 'spoilt'")
    why = "has changed in beside, .* and the earlier build's copy differs .* in beside"
    with pytest.raises(BuildReplaced, match=why), project.open(old.as_target()):
        pass


def test_the_copy_of_an_environment_behind_a_link_has_the_same_parts(tmp_path, old_torch):
    (tmp_path / "link").symlink_to(Path(old_torch).resolve().parents[1])
    cache, target = Cache(str(tmp_path / "cache")), Target(python=str(tmp_path / "link"))
    with open_target(target, cache, Timing()) as opened:
        keep_copy(opened)
        kept = with_copy(opened)
    with open_target(kept.as_target(), cache, Timing()) as copy:
        assert kept.copy and copy.code.parts == kept.parts


def test_a_wrapper_script_has_a_build_but_no_copy(tmp_path):
    write(wrapper := tmp_path / "wrapper", f'#!/bin/sh\nexec {sys.executable} "$@"')
    wrapper.chmod(0o755)
    with open_target(Target(python=str(wrapper)), Cache(), Timing()) as opened:
        assert "torch" in opened.build.parts
        with pytest.raises(WorkError, match="the target's python is a wrapper script"):
            keep_copy(opened)


def test_code_on_another_file_system_is_timed_from_its_copy(tmp_path, write_benchmark, request):
    if (
        not os.access("/dev/shm", os.W_OK)
        or Path("/dev/shm").stat().st_dev == tmp_path.stat().st_dev
    ):
        pytest.skip("needs a second file system")
    far = Path("/dev/shm", f"opbench-test-{os.getpid()}")
    request.addfinalizer(lambda: shutil.rmtree(far))
    write(far / "ops.py", "")
    files = [
        str(write_benchmark(tmp_path / "b.py", "import ops\nop_bench.generate_pt_test([], int)"))
    ]
    target = Target(env={"PYTHONPATH": str(far)})
    with open_target(target, Cache(), Timing(), files=files) as opened, ExitStack() as stack:
        keep_copy(opened)
        timed = beside_the_copies(opened, with_copy(opened), Timing(), stack)
        assert Path(timed.python).is_relative_to(Cache().home)


def small_build(folder, installed=False, **contents):
    """The survey of a package with those files, as a probe would give it."""
    for name, text in contents.items():
        write(folder / "ops" / name, text)
    files = {str(folder / "ops" / name): file_digest(folder / "ops" / name) for name in contents}
    linkable = [*files] if installed else []
    root = Root(str(folder / "ops"), "ops", "", installed, files, linkable, [], str(files))
    return Code([root], [], sys.executable, [str(folder)], [], [], "lib/site", "tag", [], {})


def held(cache, code):
    with cache.copy(code.copy_key) as folder:
        return {path.name: path for path in folder.rglob("ops/*")}


def test_a_file_is_stored_once_and_linked_only_if_an_installer_owns_it(tmp_path):
    cache, source = Cache(str(tmp_path / "cache")), tmp_path / "a/b/c/source"
    cache.add_copy(first := small_build(source, same="same", edited="old"))
    cache.add_copy(second := small_build(source, same="same", edited="new"))
    old, new = held(cache, first), held(cache, second)
    assert old["same"].samefile(new["same"]) and not old["same"].samefile(source / "ops/same")
    assert (old["edited"].read_text(), new["edited"].read_text()) == ("old", "new")

    cache.add_copy(third := small_build(source, True, library="first"))
    assert held(cache, third)["library"].samefile(source / "ops/library")
    (source / "ops/library").write_text("overwritten in place")
    (source / "ops/library").unlink()
    cache.add_copy(fourth := small_build(source, True, library="first", more=""))
    assert held(cache, fourth)["library"].read_text() == "first"


def test_copies_stay_under_the_limit_and_a_needed_one_is_never_evicted(tmp_path):
    cache, source = Cache(str(tmp_path / "cache"), limit_gb=2500e-9), tmp_path / "a/b/c/source"
    builds = []
    for letter in "abc":
        cache.add_copy(code := small_build(source, data=letter * 1000))
        builds.append(Target(expected=ExpectedBuild("", {}, code.copy_key)))
        cache.keep("a track", builds[:1])
    with cache.ready(builds[0]), cache.ready(builds[2]):
        assert sum(path.stat().st_size for path in tmp_path.glob("cache/objects/*")) < 2500
    with pytest.raises(WorkError, match="has no copy of the earlier build"), cache.ready(builds[1]):
        pass
    cache.keep("a track", builds)
    with pytest.raises(WorkError, match=r"needs 1 kB, which does not fit under cache\.limit_gb"):
        cache.add_copy(small_build(source, data="d" * 1000))


@pytest.mark.parametrize("mode", py_compile.PycInvalidationMode)
def test_a_copy_need_not_compile_its_source(tmp_path, mode, monkeypatch):
    """Images ship bytecode with a hash. Without it, each interpreter would compile all of torch."""
    (source := tmp_path / "module.py").write_text("VALUE = 1")
    cached = py_compile.compile(source, invalidation_mode=mode)
    (copy := tmp_path / "copy/module.py").with_name("__pycache__").mkdir(parents=True)
    copy.write_text(source.read_text())
    assert _copy_bytecode(str(source), cached, cache_from_source(copy))
    monkeypatch.setattr(SourceFileLoader, "source_to_code", None)
    assert SourceFileLoader("module", str(copy)).get_code("module").co_names == ("VALUE",)


def test_a_copy_that_cannot_be_written_leaves_nothing(tmp_path):
    cache, source = Cache(str(tmp_path / "cache")), tmp_path / "a/b/c/source"
    code = small_build(source, first="kept", second="surveyed")
    (source / "ops/second").write_text("edited since")
    with pytest.raises(WorkError, match="second changed while it was being copied"):
        cache.add_copy(code)
    assert [path.name for path in tmp_path.glob("cache/objects/*")] == ["CACHEDIR.TAG"]
    with pytest.raises(WorkError, match="cannot write to the cache"):
        replace(cache, folder=str(source / "ops/first")).add_copy(code)
