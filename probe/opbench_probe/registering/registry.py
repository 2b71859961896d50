"""The configs that benchmark files have declared, each under a stable id."""

from __future__ import annotations

import inspect
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opbench_probe.base.aliases import config_aliases, hidden_texts
from opbench_probe.base.protocol import digest
from opbench_probe.importing.sources import origin_of
from opbench_probe.sheltering.shelter import without_scratch

_ADDRESS = re.compile(r" ?at ?0x[0-9a-fA-F]+")


@dataclass(frozen=True)
class Config:
    """One combination of a benchmark's parameters, for either forward or backward.

    A config yields one case, or several if it has variants or its `init` calls `auto_set`.
    """

    config_id: str
    file: str
    benchmark: type[Any]
    values: dict[str, Any]
    tag: str
    direction: str
    op_name: str | None
    op_func: Any
    variant: str = ""  # The requested variant, if the benchmark has several.
    identity: tuple[str, ...] = ()  # The texts that `config_id` is made from, to compute an alias.

    @property
    def device(self) -> str:
        return str(self.values.get("device") or "cpu").partition(":")[0]

    @property
    def framework(self) -> str:
        return str(getattr(self.benchmark, "_framework", "pytorch"))

    @property
    def params(self) -> dict[str, str]:
        return _as_text(self.values)

    @property
    def former_params(self) -> dict[str, str]:
        """The parameters as they were before the axes in `opbench_added_axes` were added.

        An added axis is left out only where it has the value that the earlier cases implied.
        """
        return _without_added_axes(self.benchmark, self.params)


CONFIGS: list[Config] = []
DECLARING_FILES: set[str] = set()  # Includes files that declared an empty list of configs.
WARNINGS: list[str] = []
STOPPED_EARLY: dict[str, str] = {}  # For each script that a refused write stopped, the message.


def register(
    configs: Iterable[Iterable[Mapping[str, Any]]],
    benchmark: type[Any],
    direction: str,
    op_name: str | None = None,
    op_func: Any = None,
    module: dict[str, Any] | None = None,
) -> None:
    """Register a benchmark's configs under the file of `module`, a module's globals.

    By default that is the file being imported. A config's id does not depend on the file's folder,
    which differs between machines. Nor does it depend on the operator name that `init` sets, which
    is unknown if `init` fails.
    """
    module = module or _running_module()
    file = Path(origin_of(module) or "<stdin>").absolute()
    DECLARING_FILES.add(str(file))
    repeats = module.setdefault("__opbench_repeats__", Counter())
    former = former_names(benchmark)
    names = [former.get(name or "", name) for name in (file.stem, benchmark.__name__, op_name)]
    for config in configs:
        values = {key: value for entry in config for key, value in entry.items()}
        if "tags" not in values:
            raise ValueError(f"the config {values} has no tag: add tags=['short'] to its grid")
        tag = str(values.pop("tags"))
        params = sorted(_without_added_axes(benchmark, _as_text(values)).items())
        identity = digest(*names, params, direction, tag)
        repeats[identity] += 1
        config_id = digest(identity, repeats[identity])
        # The first text can never be hidden in an alias. It covers only what is not secret, or is
        # stored anyway.
        texts = [digest(names[0], direction, [name for name, _ in params]), tag]
        texts += [*(name or "" for name in names[1:]), *(value for _, value in params)]
        fields = config_id, str(file), benchmark, values, tag, direction, op_name, op_func
        CONFIGS.append(Config(*fields, identity=tuple(texts)))


def real_id(file: str, asked: str, is_running: bool = False) -> str:
    """Return the config id that the alias `asked` stands for. Other ids are returned unchanged.

    Set `is_running` for a script that has not declared all its configs yet. The total in an alias,
    such as the 3 of `2of3`, is then ignored.
    """
    if not (hidden := hidden_texts(asked)):
        return asked
    identities = {config.config_id: config.identity for config in CONFIGS if config.file == file}
    for config_id, alias in config_aliases(identities, hidden).items():
        if alias == asked or (is_running and alias.split("of")[0] == asked.split("of")[0]):
            return config_id
    return asked


def warn(text: str) -> None:
    """Warn about a mistake in the file being imported, both on stderr and in `WARNINGS`."""
    WARNINGS.append(f"{Path(_running_module().get('__file__', '<stdin>')).name}: {text}")
    print(f"# Warning: {WARNINGS[-1]}", file=sys.stderr)


def former_names(benchmark: type[Any]) -> dict[str, str]:
    """Return `opbench_renamed`, which maps current names to the names in the stored history.

    A name may be that of a file, class, operator or variant.
    """
    renamed = getattr(benchmark, "opbench_renamed", {})
    if not isinstance(renamed, dict):
        raise TypeError('opbench_renamed must be a dict, such as {"new name": "old name"}')
    return {str(new): str(old) for new, old in renamed.items()}


def _without_added_axes(benchmark: type[Any], params: dict[str, str]) -> dict[str, str]:
    added = getattr(benchmark, "opbench_added_axes", {})
    if not isinstance(added, dict):
        raise TypeError('opbench_added_axes must be a dict, such as {"dtype": torch.float32}')
    former = _as_text(added)
    return {name: value for name, value in params.items() if former.get(name) != value}


def without_addresses(text: str) -> str:
    """Remove what differs between processes: memory addresses, and the scratch copy's prefix.

    For example, `<function f at 0x7f…>` becomes `<function f>`.
    """
    return _ADDRESS.sub("", without_scratch(text))


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: without_addresses(str(_in_order(value))) for key, value in values.items()}


def _in_order(value: Any) -> object:
    """Replace the sets within a value with sorted lists, since set order varies between runs."""
    if isinstance(value, (set, frozenset)):
        return sorted(map(_in_order, value), key=repr)
    if type(value) in (list, tuple):
        return type(value)(map(_in_order, value))
    return {k: _in_order(v) for k, v in value.items()} if type(value) is dict else value


def _running_module() -> dict[str, Any]:
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_code.co_name != "<module>" and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_globals
