"""Applies a run's parameters to the settings.

Parameters are the values that a run is started with, such as Prefect's `--param tag=long`. Anyone
who can reach the scheduler can set them. So a parameter can only choose among the configured
targets, and can never name a program to run.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from opbench_probe.base.choices import unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.settings.model import Settings


def with_parameters(
    settings: Settings, schedule: str | None, parameters: Mapping[str, object]
) -> Settings:
    """Override the settings with the named schedule's, and then with each non-empty parameter."""
    if schedule and schedule not in settings.schedules:
        raise UsageError(unknown("schedule", schedule, settings.schedules))
    choices = settings.schedules[schedule].choices if schedule else {}
    choices |= {name: value for name, value in parameters.items() if value not in (None, "")}
    for role, special in ("target", "current"), ("baseline", "none"):
        if role in choices:
            choices[role] = _one_of(role, choices[role], [*settings.targets, special])
    return settings.overridden(**choices)


def _one_of(role: str, value: object, names: list[str]) -> str:
    """Return the target name, among `names`, that the parameter's `value` refers to.

    `role` is the parameter's name: "target" or "baseline". The value may be a number, since Prefect
    parses `--param baseline=2.10` as 2.1.
    """
    matches = [name for name in names if value in _as_text_and_number(name)]
    if len(matches) > 1:
        example = f"""--param {role}='"{matches[-1]}"'"""
        raise UsageError(
            f"the parameter {role} was read as the number {value}, so it could mean the target "
            f"{' or '.join(matches)}: quote the name, as in {example}"
        )
    if not matches:
        raise UsageError(f"{unknown(role, str(value), names)}. It must be a name under [targets]")
    return matches[0]


def _as_text_and_number(name: str) -> Iterable[object]:
    with suppress(ValueError):
        return name, float(name)
    return (name,)
