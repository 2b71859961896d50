"""A run's parameters. Anyone who reaches the scheduler sets them, so they name no program."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from opbench_probe.base.choices import unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.settings.model import Settings


def with_parameters(
    settings: Settings, schedule: str | None, parameters: Mapping[str, object]
) -> Settings:
    """Apply the schedule's choices to the settings, and then the parameters that are given."""
    if schedule and schedule not in settings.schedules:
        raise UsageError(unknown("schedule", schedule, settings.schedules))
    choices = settings.schedules[schedule].choices if schedule else {}
    choices |= {name: value for name, value in parameters.items() if value not in (None, "")}
    for role, special in ("target", "current"), ("baseline", "none"):
        if role in choices:
            choices[role] = _one_of(role, choices[role], [*settings.targets, special])
    return settings.overridden(**choices)


def _one_of(role: str, value: object, names: list[str]) -> str:
    """Prefect reads `--param baseline=2.10` as the number 2.1."""
    matches = [name for name in names if value in _readings(name)]
    if len(matches) > 1:
        example = f"""--param {role}='"{matches[-1]}"'"""
        raise UsageError(f"{role} {value} may be {' or '.join(matches)}: quote it, as in {example}")
    if not matches:
        raise UsageError(f"{unknown(role, str(value), names)}. It must be a name under [targets]")
    return matches[0]


def _readings(name: str) -> Iterable[object]:
    with suppress(ValueError):
        return name, float(name)
    return (name,)
