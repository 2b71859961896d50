"""The settings' keys and defaults, and the error messages for invalid ones."""

import dataclasses
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from opbench_probe.base.choices import unknown
from opbench_tasks.base.cases import Selection
from opbench_tasks.base.errors import UsageError
from opbench_tasks.compare.rules import Rules
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.settings.destinations import KINDS, AnyDestination, require_distinct_issue_labels
from opbench_tasks.settings.file import SettingsFile
from opbench_tasks.settings.schedules import (
    CronOrNone,
    Hours,
    Modes,
    Names,
    Schedule,
    SettingsTable,
)
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.entries import Name, TargetEntry, Texts, named_target

ANY_ACCELERATOR = "*"
Slug = Annotated[str, Field(pattern=r"^[a-z0-9-]+$")]  # Prefect allows only these in a slug.
Address = Annotated[
    str, Field(pattern=r"^https?://[\w.:/%~+=-]+$"), AfterValidator(lambda url: url.rstrip("/"))
]


class Pool(SettingsTable):
    devices: Names
    shards: int | None = Field(None, ge=1, le=1000)
    # Overrides of the entries under [targets], for this pool's workers.
    targets: dict[str, TargetEntry] = {}

    def takes(self, device: str) -> bool:
        """Return whether this pool times the cases of that device."""
        return device in self.devices or (device != "cpu" and ANY_ACCELERATOR in self.devices)


class Report(SettingsTable):
    threshold_percent: float = Field(20, gt=0, allow_inf_nan=False)
    site_url: Address | None = None  # The URL at which the store's site/ folder is served.
    repository: Address = "https://github.com/pytorch/pytorch"


class Explain(SettingsTable):
    budget_minutes: float = Field(5, ge=0, allow_inf_nan=False)  # Per shard and baseline.


class Bisect(SettingsTable):
    budget_minutes: float = Field(0, ge=0, allow_inf_nan=False)  # Per run and pool.


class Query(SettingsTable):
    memory_limit_mb: int = Field(2000, ge=1)


class Settings(SettingsTable):
    store: Name = "opbench-store"
    track: Name = "nightly"
    tag: Name = "short"
    operators: Names = ()
    device: Names = ()
    mode: Modes = ("eager",)
    suite: Texts = ()
    exclude: Texts = ()
    target: Name | None = None
    baseline: Name | None = None
    anchor: Name | None = None
    targets: dict[str, TargetEntry] = {}
    cache: Cache = Cache()
    timing: Timing = Timing()
    compare: Rules = Rules()
    report: Report = Report()
    explain: Explain = Explain()
    bisect: Bisect = Bisect()
    post: Annotated[dict[Slug, AnyDestination], AfterValidator(require_distinct_issue_labels)] = {}
    deadline_hours: Hours = 12
    schedules: dict[Slug, Schedule] = {}
    compact_cron: CronOrNone = "17 12 * * *"
    parent_pool: Name = "opbench"
    pools: dict[str, Pool] = {
        "opbench-cpu": Pool(devices=("cpu",)),
        "opbench-gpu": Pool(devices=("cuda", ANY_ACCELERATOR)),
    }
    query: Query = Query()

    @model_validator(mode="after")
    def _check_pools(self) -> Self:
        if self.parent_pool in self.pools:
            raise ValueError(
                "parent_pool is also in pools, so a run would occupy the worker that its own "
                "shards wait for: give it a pool of its own"
            )
        for name, pool in self.pools.items():
            for target in pool.targets.keys() - self.targets.keys():
                raise ValueError(
                    f"pools.{name}.targets.{target} overrides a target that is not under [targets]"
                )
        return self

    @property
    def selection(self) -> Selection:
        operators, devices = (tuple(sorted(set(names))) for names in (self.operators, self.device))
        return Selection(self.tag, operators, devices, self.suite, self.mode, self.exclude)

    @property
    def outbox(self) -> Path:
        return self.cache.home / "outbox"

    def destinations(self, track: str) -> list[str]:
        return [name for name, destination in self.post.items() if destination.follows(track)]

    def target_named(self, name: str | None, pool: str | None = None) -> Target:
        return named_target(name, self.targets | (self.pools[pool].targets if pool else {}))

    def overridden(self, **values: object) -> "Settings":
        """Return a validated copy with the given values, ignoring those that are None."""
        return validate(merged(self.model_dump(), values), "the parameters")


def merged(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `top` over `base`, merging nested tables and ignoring values that are None."""
    both = dict(base)
    for key, value in top.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            both[key] = merged(base[key], value)
        elif value is not None:
            both[key] = value
    return both


def validate(values: Mapping[str, Any], source: str | SettingsFile) -> Settings:
    """Make the settings, or raise a UsageError that names `source` and each invalid key."""
    try:
        return Settings.model_validate(values)
    except ValidationError as invalid:
        problems = []
        for error in invalid.errors():
            # Under [post], its third item is the destination's kind, not a key.
            place = error["loc"]
            key = ".".join(map(str, place[:2] + place[3:] if place[:1] == ("post",) else place))
            message = error["msg"].removeprefix("Value error, ")
            where = source if isinstance(source, str) else source.where(key, message)
            if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
                problems.append(f"{where}: {unknown('key', key, keys_near(error['loc']))}")
            elif error["type"] == "union_tag_invalid":
                problems.append(f"{where}: {key}: {unknown('kind', error['ctx']['tag'], KINDS)}")
            else:
                problems.append(": ".join(filter(None, [where, key, message])))
        raise UsageError("\n".join(problems)) from None


def keys_near(location: tuple[int | str, ...]) -> list[str]:
    """List every valid key in dotted form, as suggestions for the unknown key at `location`.

    All tables are included, since the user may have put a valid key into the wrong table.
    """
    entry = str(location[1]) if len(location) > 2 else "NAME"
    keys = []
    for name, field in Settings.model_fields.items():
        table: Any = field.annotation
        prefix = name
        if typing.get_origin(table) is dict:
            table, prefix = typing.get_args(table)[1], f"{name}.{entry}"
        keys.append(name)
        if table is AnyDestination:
            table = KINDS.get(str(location[2])) if len(location) > 2 else None
        if dataclasses.is_dataclass(table) or hasattr(table, "model_fields"):
            fields = getattr(table, "model_fields", table.__annotations__)
            keys += [f"{prefix}.{key}" for key in fields]
    return keys
