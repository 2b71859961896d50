"""A pytest session that stays open, so that its tests can be run one at a time and in any order."""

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
from _pytest.config import _prepareconfig  # pytest-xdist relies on this function too.
from _pytest.skipping import evaluate_xfail_marks

from opbench_probe.base.declarations import conftests_of
from opbench_probe.importing.sources import ROOT
from opbench_probe.pytest_files.fixture import Benchmark, OnCall

# With these flags, pytest does not change `sys.path` or rewrite the modules that it imports.
_FLAGS = "--import-mode=importlib", "--assert=plain", "--capture=no", "--no-header", "-q"
# These plugins would time the test themselves, kill or rerun it while it is paused, or give each
# process different inputs.
_UNWANTED_PLUGINS = "benchmark", "pytest_codspeed.plugin", "timeout", "randomly", "rerunfailures"
_CONFIG_FILES = "conftest.py", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"


class Session:
    """A pytest session for one folder. It is also the plugin that provides `benchmark`."""

    def __init__(self, folder: Path) -> None:
        # Some plugins create a temporary folder as they start. This keeps it under ROOT.
        os.environ["PYTEST_DEBUG_TEMPROOT"] = str(ROOT)
        # These folders go last, so that the project's package is imported from the target if it is
        # installed there.
        sys.path += [str(conftest.parent) for conftest in conftests_of(folder / "test.py")]
        start = folder / "conftest.py" if (folder / "conftest.py").exists() else folder
        flags = [*_FLAGS, "-o", f"log_file={os.devnull}"]
        if importlib.util.find_spec("pytest_cov"):
            flags.append("--no-cov")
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
        self._on_call: OnCall
        self._errors: list[BaseException] = []
        self._reports: list[Any] = []

    def collect(self, path: Path, load: Callable[[], ModuleType]) -> list[Any]:
        """Return the file's tests that use the `benchmark` fixture. `load` imports the file."""
        self._load, self._errors, self._reports = load, [], []
        hooks, config = self._session.gethookproxy(path.parent), self._session.config
        if hooks.pytest_ignore_collect(collection_path=path, config=config):
            return []
        try:
            items = self._session.perform_collect([str(path)])
        finally:
            if self._errors:
                raise self._errors[0]
            if self._reports:
                why = _message_of(self._reports[0])
                raise RuntimeError(f"pytest cannot collect this file: {why}")
        return [item for item in items if "benchmark" in getattr(item, "fixturenames", ())]

    def run(self, item: Any, on_call: OnCall) -> tuple[BaseException | None, str | None]:
        """Run one test. Return its exception and its reason for being skipped; either may be None.

        Fixtures of every scope are torn down afterwards, since the probe may be stopped after any
        test.
        """
        self._on_call, self._errors, self._reports = on_call, [], []
        if expected := evaluate_xfail_marks(item):
            return None, f"the test is expected to fail: {expected.reason}"
        with self._own_temporary_folder():
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        for report in self._reports:
            if report.skipped:
                return None, getattr(report, "wasxfail", None) or _message_of(report)
        return next(iter(self._errors), None), None

    @contextlib.contextmanager
    def _own_temporary_folder(self) -> Iterator[None]:
        """Give the test a base folder for `tmp_path`, and delete that folder afterwards.

        Pytest would keep it, and some tests write a whole model there on every call.
        """
        factory = getattr(self._session.config, "_tmp_path_factory", SimpleNamespace())
        # The parent process deletes ROOT, so even a killed probe leaves nothing behind.
        factory._basetemp = folder = Path(tempfile.mkdtemp(prefix="pytest-", dir=ROOT)).resolve()
        try:
            yield
        finally:
            # A thread that the test started may still be writing there.
            shutil.rmtree(folder, ignore_errors=True)

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Benchmark:
        return Benchmark(request.node, self._on_call)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path, parent: Any) -> Any:
        if module_path.name == "__init__.py":
            return None
        module: Any = pytest.Module.from_parent(parent, path=module_path)
        module._getobj = self._module
        return module

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._reports.append(report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Iterator[None]:
        error = call.excinfo and call.excinfo.value
        if error is not None and not isinstance(error, (Exception, *_OUTCOMES)):
            # opbench aborted the test on purpose, so pytest need not format a failure.
            call.excinfo = error = None
        outcome: Any = yield
        self._reports.append(report := outcome.get_result())
        if error is not None and report.failed:
            self._errors.append(error)

    def _module(self) -> ModuleType:
        try:
            self._session.config.pluginmanager.consider_module(module := self._load())
        except Exception as error:
            self._errors.append(error)
            raise
        return module


_OUTCOMES = pytest.skip.Exception, pytest.fail.Exception, SystemExit


def session_for(file: Path) -> Session:
    """Return the file's session. Files with the same conftests and pytest settings share one."""
    own = (f for f in file.parents if any((f / name).exists() for name in _CONFIG_FILES))
    return _session_in(next(own, file.parent))


@functools.cache
def _session_in(folder: Path) -> Session:
    return Session(folder)


def _message_of(report: Any) -> str:
    words = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return str(words).removeprefix("Skipped: ").strip()[-500:]
