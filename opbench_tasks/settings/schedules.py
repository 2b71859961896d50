"""The settings of a schedule: when it is due, and which settings its runs override."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from opbench_probe.base.choices import MODES, split_names, unknown
from opbench_tasks.targets.entries import Name

SPLIT = BeforeValidator(lambda value: split_names(value) if isinstance(value, str) else value)
Names = Annotated[tuple[Name, ...], SPLIT]
Hours = Annotated[float, Field(gt=0, le=24 * 30)]


def _valid_cron(cron: str) -> str:
    try:
        if len(cron.split()) != 5 or not any(CronSim(cron, datetime.now())):
            raise CronSimError(
                "a schedule needs five fields (minute, hour, day, month and weekday), and must "
                "name a date that exists"
            )
    except CronSimError as error:
        raise ValueError(f"{cron!r} is not a valid cron expression: {error}") from None
    return cron


def _valid_modes(modes: tuple[str, ...]) -> tuple[str, ...]:
    for mode in modes or [""]:
        if mode not in MODES:
            raise ValueError(unknown("mode", mode, MODES))
    return tuple(mode for mode in MODES if mode in modes)


Modes = Annotated[Names, AfterValidator(_valid_modes)]
CronOrNone = Annotated[str, AfterValidator(lambda v: v if v == "none" else _valid_cron(v))]


class SettingsTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Schedule(SettingsTable):
    cron: Annotated[str, AfterValidator(_valid_cron)]
    timezone: Name = "UTC"
    # Each of these overrides the top-level setting of the same name, unless it is None.
    tag: Name | None = None
    operators: Names | None = None
    device: Names | None = None
    mode: Modes | None = None
    track: Name | None = None
    target: Name | None = None
    baseline: Name | None = None
    deadline_hours: Hours | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{self.timezone!r} is not a time zone such as Europe/Paris") from None
        return self

    @property
    def choices(self) -> dict[str, object]:
        """The top-level settings that this schedule overrides, by name."""
        return self.model_dump(exclude={"cron", "timezone"}, exclude_none=True)

    def times_after(self, moment: datetime) -> Iterator[datetime]:
        return iter(CronSim(self.cron, moment.astimezone(ZoneInfo(self.timezone))))
