"""Gathers the settings from the file, the deployment, the environment and the flags."""

import json
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from opbench_probe.base.choices import split_names
from opbench_tasks.base.secrets import declare
from opbench_tasks.discovery.suite import BUILT_IN
from opbench_tasks.settings.file import SettingsFile
from opbench_tasks.settings.model import Settings, keys_near, merged, validate
from opbench_tasks.targets.entries import TargetEntry, anchored_name

_PREFIX = "OPBENCH_"
_DEPLOYED = "OPBENCH_SETTINGS"  # The variable in which a deployment passes its settings, as JSON.


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """Load the settings, with all paths made absolute. Flags that are None are ignored."""
    if config is None and os.environ.get(f"{_PREFIX}CONFIG") and _DEPLOYED not in os.environ:
        config = Path(os.environ[f"{_PREFIX}CONFIG"])
    if config:
        file = SettingsFile(config)
        # The default store is relative to the working directory, not to the settings file.
        values = {"store": str(Path(Settings().store).absolute()), **file.values}
        base = _with_absolute_paths(validate(values, file), config.parent)
        file.refuse_booleans(base.model_dump())
    else:
        base = _with_absolute_paths(
            validate(json.loads(os.environ.get(_DEPLOYED, "{}")), _DEPLOYED), Path()
        )
    settings = validate(merged(base.model_dump(), _from_environment()), "the environment")
    settings = _with_absolute_paths(
        validate(merged(settings.model_dump(), flags), "the flags"), Path()
    )
    tables = [settings.targets, *(pool.targets for pool in settings.pools.values())]
    entries = (entry for table in tables for entry in table.values())
    declare(settings.timing.withheld, (text for one in entries for text in one.may_name_secrets))
    return settings


def for_workers(settings: Settings) -> dict[str, str]:
    """Return the environment variables from which `load_settings` reads these settings."""
    return {_DEPLOYED: settings.model_dump_json(), f"{_PREFIX}STORE": settings.store}


def _from_environment() -> dict[str, Any]:
    """Read the variables: OPBENCH_TIMING__THREADS=2 stands for `threads = 2` under [timing]."""
    values: dict[str, Any] = {}
    known = [key.rpartition(".")[2] for key in keys_near(()) if ".NAME." not in key]
    for name, text in os.environ.items():
        keys = name.removeprefix(_PREFIX).lower().split("__")
        # Other programs use this prefix too, so take only names that resemble a key. A misspelt or
        # misplaced one is taken, so that validation reports it.
        if name.startswith(_PREFIX) and text and get_close_matches(keys[0], known, cutoff=0.85):
            value: Any = split_names(text) if keys[-1] == "cores" else text
            for key in reversed(keys):
                value = {key: value}
            values = merged(values, value)
    return values


def _with_absolute_paths(settings: Settings, folder: Path) -> Settings:
    """Resolve relative paths against `folder`, since a deployed run starts in a temporary one.

    The environment variables that hold secrets for posting are also added to `timing.withheld`, so
    that probes do not inherit them.
    """

    def absolute(path: str) -> str:
        # Do not resolve symbolic links: a virtual environment's interpreter is one.
        return os.path.abspath(folder / os.path.expanduser(path))  # noqa: PTH100, PTH111

    def entries(targets: Mapping[str, TargetEntry]) -> dict[str, Any]:
        return {name: entry.anchored(absolute).model_dump() for name, entry in targets.items()}

    posting = [secret for place in settings.post.values() for secret in place.secrets]
    secret = {value.removeprefix("env:") for value in posting if value.startswith("env:")}
    withheld = {*settings.timing.withheld, *secret}
    names = {role: getattr(settings, role) for role in ("target", "baseline", "anchor")}
    return settings.overridden(
        store=None if "://" in settings.store else absolute(settings.store),
        suite=[path if path == BUILT_IN else absolute(path) for path in settings.suite],
        exclude=[absolute(p) if re.match(r"(\.\.?|~)(/|$)", p) else p for p in settings.exclude],
        cache={"folder": settings.cache.folder and absolute(settings.cache.folder)},
        timing={
            "lock_folder": absolute(settings.timing.lock_folder),
            "withheld": sorted(withheld),
            "writable": [*map(absolute, settings.timing.writable)],
        },
        targets=entries(settings.targets),
        pools={name: {"targets": entries(pool.targets)} for name, pool in settings.pools.items()},
        **{role: n and anchored_name(n, settings.targets, absolute) for role, n in names.items()},
    )
