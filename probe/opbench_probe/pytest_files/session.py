"""A session of pytest that stays open, so that its tests can be run one by one in any order."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import pytest
from _pytest.config import _prepareconfig  # The workers of pytest-xdist start with it too.
from _pytest.skipping import evaluate_xfail_marks

from opbench_probe.base.declarations import conftests_of
from opbench_probe.importing.sources import ROOT
from opbench_probe.pytest_files.fixture import Benchmark, Hear

# With these, pytest leaves the path and the importing of modules alone.
_FLAGS = "--import-mode=importlib", "--assert=plain", "--capture=no", "--no-header", "-q"
# These would time the test themselves, end it while it is held, or give each process other inputs.
_UNWANTED_PLUGINS = "benchmark", "pytest_codspeed.plugin", "timeout", "randomly", "rerunfailures"
_OF_A_PROJECT = "conftest.py", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"


class Session:
    """It is also the plugin that gives the fixture."""

    def __init__(self, folder: Path) -> None:
        os.environ["PYTEST_DEBUG_TEMPROOT"] = str(ROOT)  # For a plugin that makes one as it starts.
        # Last, so that a target's own copy of the project's package is the one that is timed.
        sys.path += [str(conftest.parent) for conftest in conftests_of(folder / "test.py")]
        has_coverage = importlib.util.find_spec("pytest_cov") is not None
        start = folder / "conftest.py" if (folder / "conftest.py").exists() else folder
        flags = [*_FLAGS, "-o", f"log_file={os.devnull}", *["--no-cov"] * has_coverage]
        config = _prepareconfig([*flags, str(start)])
        for name in filter(config.pluginmanager.has_plugin, _UNWANTED_PLUGINS):
            config.pluginmanager.unregister(name=name)
        for mark in "benchmark", "timeout", "flaky":
            config.addinivalue_line("markers", mark)
        config.pluginmanager.register(self)
        config._do_configure()
        self._session = pytest.Session.from_config(config)
        config.hook.pytest_sessionstart(session=self._session)
        self._load: Callable[[], ModuleType]
        self._hear: Hear
        self._errors: list[BaseException] = []
        self._reports: list[Any] = []

    def collect(self, path: Path, load: Callable[[], ModuleType]) -> list[Any]:
        """Return the file's tests that take the fixture. `load` imports it."""
        self._load, self._errors, self._reports = load, [], []
        hooks, config = self._session.gethookproxy(path.parent), self._session.config
        if hooks.pytest_ignore_collect(collection_path=path, config=config):
            return []
        try:
            items = self._session.perform_collect([str(path)])
        finally:
            for error in self._errors:
                raise error
            for report in self._reports:
                raise RuntimeError(f"pytest cannot collect it: {_last_words(report)}")
        return [item for item in items if "benchmark" in getattr(item, "fixturenames", ())]

    def run(self, item: Any, hear: Hear) -> tuple[BaseException | None, str | None]:
        """Return what the test has raised, and why it was skipped.

        The fixtures of all scopes are torn down, since a probe may be ended after any test.
        """
        self._hear, self._errors, self._reports = hear, [], []
        if expected := evaluate_xfail_marks(item):
            return None, f"it is expected to fail: {expected.reason}"
        with self._own_temporary_folder():
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        for report in self._reports:
            if report.skipped:
                return None, getattr(report, "wasxfail", None) or _last_words(report)
        return next(iter(self._errors), None), None

    @contextlib.contextmanager
    def _own_temporary_folder(self) -> Iterator[None]:
        """Pytest would keep each `tmp_path`, and some tests write a model to it in every call."""
        factory = getattr(self._session.config, "_tmp_path_factory", SimpleNamespace())
        # The probe's parent removes ROOT, and so what a killed probe has left.
        factory._basetemp = folder = Path(tempfile.mkdtemp(prefix="pytest-", dir=ROOT)).resolve()
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # A thread of the test may still write.

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Benchmark:
        return Benchmark(request.node, self._hear)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path, parent: Any) -> Any:
        if module_path.name == "__init__.py":
            return None
        module: Any = pytest.Module.from_parent(parent, path=module_path)
        module._getobj = self._module
        return module

    def pytest_collectreport(self, report: Any) -> None:
        self._reports += [report] if report.failed else []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Iterator[None]:
        error = call.excinfo and call.excinfo.value
        if error is not None and not isinstance(error, (Exception, *_OUTCOMES)):
            call.excinfo = error = None  # opbench has ended it, and pytest need not word a report.
        outcome: Any = yield
        self._reports.append(report := outcome.get_result())
        self._errors += [error] if error is not None and report.failed else []

    def _module(self) -> ModuleType:
        try:
            self._session.config.pluginmanager.consider_module(module := self._load())
        except Exception as error:
            self._errors.append(error)
            raise
        return module


_OUTCOMES = pytest.skip.Exception, pytest.fail.Exception, SystemExit


def session_for(file: Path) -> Session:
    """Files with the same conftests and settings share one."""
    own = (f for f in file.parents if any((f / name).exists() for name in _OF_A_PROJECT))
    return _session_in(next(own, file.parent))


@functools.cache
def _session_in(folder: Path) -> Session:
    return Session(folder)


def _last_words(report: Any) -> str:
    words = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return str(words).removeprefix("Skipped: ").strip()[-500:]
