"""Declares a file's pytest-benchmark tests as cases. The tests of one group become variants."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch

from opbench_probe.base.aliases import real_variant
from opbench_probe.base.declarations import conftests_of, source_of
from opbench_probe.base.protocol import PYTEST_GROUP
from opbench_probe.functions import holding
from opbench_probe.functions.calls import subclass
from opbench_probe.functions.circumstances import plain_text
from opbench_probe.functions.foreign import Foreign, device_of, show_values
from opbench_probe.functions.intercepting import TimedCall
from opbench_probe.pytest_files.fixture import group_of
from opbench_probe.pytest_files.running import timed_by
from opbench_probe.pytest_files.session import Session, session_for
from opbench_probe.registering import registry
from opbench_probe.runtime.devices import backend_of, devices_at_hand


class _Test(NamedTuple):
    item: Any
    group: str | None
    device: str

    @property
    def name(self) -> str:
        """The test's id within its file, such as `TestBlur::test_box[64-cpu]`."""
        return str(self.item.nodeid.partition("::")[2])

    @property
    def function(self) -> str:
        return self.name.partition("[")[0]

    @property
    def parameters(self) -> str:
        return self.name.removeprefix(self.function)


class _Tests(Foreign):
    _session: Session
    _tests: dict[str, _Test]  # By variant.

    def init(self, **_: object) -> None:
        if not self._naming:
            test = self._tests[real_variant(self._variant, self._tests)]
            self.take(timed_by(self._session, test.item))

    def variant_names(self) -> list[str]:
        return [*self._tests]

    def name_of(self, variant: str, params: dict[str, str]) -> str:
        return self._tests[variant].name


def declare_tests(path: Path, module: ModuleType, execute: Callable[[], object]) -> None:
    def load() -> ModuleType:
        execute()
        return module

    session = session_for(path)
    texts = map(source_of, [path, *conftests_of(path)])
    must_look = len(devices_at_hand()) > 1 or any(re.search(r"\.group *=", text) for text in texts)
    tests = [_describe_test(session, item, must_look) for item in session.collect(path, load)]
    registry.DECLARING_FILES.add(str(path))
    for op, name, variants in _cases_of(tests):
        first = next(iter(variants.values()))
        own = subclass(op, _Tests, _session=session, _tests=variants)
        values = {"id": name, "device": first.device, "tags": "short"}
        registry.register([[values]], own, "forward", module=vars(module))
        is_shared = len({test.parameters for test in variants.values()}) == 1
        texts_of = {k: plain_text(v) for k, v in _parameters(first.item).items() if is_shared}
        shown = {key: text for key, text in texts_of.items() if text}
        show_values(
            registry.CONFIGS[-1].values, shown | ({PYTEST_GROUP: name} if first.group else {})
        )


def _describe_test(session: Session, item: Any, must_look: bool) -> _Test:
    """Find a test's benchmark group and device.

    With `must_look`, the test is run up to its `benchmark` call, because it may choose either at
    run time. Otherwise, or if that run fails, they are read from its marks and parameters.
    """
    if must_look:
        with suppress(Exception), holding.staying(None):
            timed: TimedCall = timed_by(session, item)
            return _Test(item, timed.label or None, device_of(timed))
    given = (str(v) for v in _parameters(item).values() if isinstance(v, (str, torch.device)))
    device = next((text.partition(":")[0] for text in given if backend_of(text)), "cpu")
    return _Test(item, group_of(item), device)


def _parameters(item: Any) -> dict[str, object]:
    return dict(getattr(getattr(item, "callspec", None), "params", {}))


def _cases_of(tests: list[_Test]) -> Iterator[tuple[str, str, dict[str, _Test]]]:
    """Group the tests into configs. Yield each one's operator, name and tests by variant name."""
    groups = defaultdict(list)
    for test in tests:
        groups[test.group, test.device if test.group else test.name].append(test)
    for (group, _), own in groups.items():
        by_parameters: dict[str, dict[str, _Test]] = defaultdict(dict)
        for test in own:
            by_parameters[test.parameters][test.function] = test
        if not group:
            yield own[0].function, own[0].name, {"": own[0]}
        elif len(by_parameters) < len(own):
            # Test functions that have the same parameters are variants of one config.
            yield from ((group, group + key, some) for key, some in by_parameters.items())
        else:
            yield group, group, {test.name: test for test in own}
