import gc
import inspect
import json
import sys

import pytest

from opbench_probe.base.quick_imports import importing_quickly


def test_a_frames_source_is_found_as_usual_without_a_search_of_all_modules(monkeypatch):
    def where():
        found = inspect.getframeinfo(sys._getframe())
        return found.filename, found.lineno, found.code_context

    usual = where()
    for what_a_search_fills in "modulesbyfile", "_filesbymodname":
        monkeypatch.setattr(inspect, what_a_search_fills, {})
    with importing_quickly():
        assert (where(), inspect.getmodule(json.loads)) == (usual, json)
    assert inspect.modulesbyfile == {}


def test_a_failed_import_leaves_nothing_changed():
    search = inspect.getmodule
    with pytest.raises(ImportError), importing_quickly():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled() and inspect.getmodule is search
