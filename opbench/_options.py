"""The options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from opbench._formats import Format
from opbench_probe.base.choices import split_names, unknown
from opbench_tasks.base.errors import UsageError

if TYPE_CHECKING:
    from opbench_tasks.settings.model import Settings
    from opbench_tasks.store.store import Store

TARGET_HELP = (
    "The build to time: a name from the config, an interpreter or environment, a wheel, "
    "a requirement, a git ref, or . for the working tree."
)

Tag = Annotated[
    str | None, Option(help="The cases' tag: quick, short (the default), long, or all.")
]
Operators = Annotated[str | None, Option(metavar="A,B", help="Only these operators.")]
Device = Annotated[str | None, Option(help="Only these devices, such as cpu or cuda.")]
Mode = Annotated[
    str | None, Option(metavar="A,B", help="The modes to time: eager (the default), jit, compile.")
]
Suite = Annotated[
    list[str] | None,
    Option(
        metavar="PATH", help="A benchmark file or folder, or built-in (the default). Repeatable."
    ),
]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="PATTERN", help="Leave out the suite's files that match. Repeatable."),
]
Cases = Annotated[
    list[str] | None, Option(metavar="NAME", help="Only the case with this name or id. Repeatable.")
]
Threshold = Annotated[
    float | None, Option(metavar="PERCENT", help="The smallest change that counts (default: 3).")
]
Tolerance = Annotated[
    float | None,
    Option(metavar="SHARE", help="The allowed relative error of an output, such as 0.05."),
]
Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
StoreAt = Annotated[
    str | None,
    Option(metavar="PLACE", help="A folder or s3://bucket/prefix (default: ./opbench-store)."),
]
Target = Annotated[str | None, Option(help=TARGET_HELP)]
Baseline = Annotated[
    str | None,
    Option(help="The target to compare with, or `none` (default: the last run's build)."),
]
Track = Annotated[
    str | None, Option(help="The line of builds that the run belongs to (default: nightly).")
]
Day = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="A day in UTC, which is included.")]
Output = Annotated[Format, Option(help="The format of the output.")]
DEFAULT_FAIL_ON = "slower,failed,wrong,memory,suspect,unchecked,step"
_FINDINGS = (*split_names(DEFAULT_FAIL_ON), "faster", "inconclusive", "none")
FailOn = Annotated[str, Option(metavar="A,B", help=f"Exit with 1 on: {', '.join(_FINDINGS)}.")]


def settings_from(config: Path | None, **flags: object) -> "Settings":
    from opbench_tasks.settings.sources import load_settings

    return load_settings(config, **flags)


def store_from(config: Path | None, place: str | None) -> "Store":
    """Open the store, and raise if it has no run."""
    from opbench_tasks.store.store import Store

    # An S3 location from the flag or the variable needs no settings, which are slow to load.
    given = place or os.environ.get("OPBENCH_STORE", "")
    store = Store(given if given.startswith("s3://") else settings_from(config, store=place).store)
    store.latest_run()
    return store


def findings_named(fail_on: str, of_a_run: bool = False) -> set[str]:
    """Parse the value of --fail-on."""
    if of_a_run and "step" in split_names(fail_on):
        raise UsageError(
            "--fail-on step applies only to opbench compare, on a suite from opbench trace"
        )
    for name in split_names(fail_on):
        if name not in _FINDINGS:
            raise UsageError(f"--fail-on: {unknown('finding', name, _FINDINGS)}")
    return set(split_names(fail_on))


def asks_for_a_step(wanted: set[str]) -> bool:
    """Return whether the user has asked for `step`, which requires a traced suite.

    The default of --fail-on also contains `step`, but must work with any suite.
    """
    return "step" in wanted and not wanted >= findings_named(DEFAULT_FAIL_ON)
