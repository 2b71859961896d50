"""`opbench bisect` and `opbench explain`."""

import logging
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from opbench._consent import with_consent
from opbench._formats import Format, print_rows, print_summary
from opbench._options import Config, Exclude, Mode, Output, StoreAt, Suite, Tag, settings_from
from opbench_probe.base.choices import split_names
from opbench_tasks.base.errors import OpbenchError, UsageError

if TYPE_CHECKING:
    from opbench_tasks.measure.target import Target
    from opbench_tasks.settings.model import Settings

app = typer.Typer(rich_markup_mode=None)
_log = logging.getLogger("opbench")


class _Direction(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"


Case = Annotated[str | None, Option(metavar="NAME", help="A case's name or id.")]
Direction = Annotated[
    _Direction | None, Option(help="The case's direction, if it has both (default: forward).")
]


@app.command()
def bisect(
    alert: Annotated[str | None, Argument(help="An alert's id, instead of --case.")] = None,
    case: Case = None,
    direction: Direction = None,
    targets: Annotated[
        str | None, Option(metavar="A,B,C", help="Search these builds, the good one first.")
    ] = None,
    versions: Annotated[
        str | None, Option(metavar="GOOD..BAD", help="Search the published versions of --package.")
    ] = None,
    package: Annotated[str, Option(help="The package whose --versions are searched.")] = "torch",
    index: Annotated[
        str | None, Option(metavar="URL", help="The package index that has the --versions.")
    ] = None,
    commits: Annotated[
        str | None, Option(metavar="GOOD..BAD", help="Search these commits of --repo.")
    ] = None,
    repo: Annotated[
        Path, Option(metavar="DIR", help="The git checkout that has the --commits.")
    ] = Path(),
    build: Annotated[
        str | None,
        Option(
            metavar="COMMAND", help="The command that installs a commit into a new environment."
        ),
    ] = None,
    target: Annotated[
        str | None, Option(help="The target into which each version or commit is installed.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="PERCENT", help="The smallest slowdown that counts (default: 3)."),
    ] = None,
    tag: Tag = None,
    mode: Mode = None,
    suite: Suite = None,
    exclude: Exclude = None,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Find the first build in which a case is slow. Run it again to resume."""
    from opbench_tasks.cause import bisect, ranges, subject
    from opbench_tasks.cause.summaries import summarise_bisection
    from opbench_tasks.pipeline.bisection import add_to_alert
    from opbench_tasks.store.records import BisectVerdict
    from opbench_tasks.store.store import Store
    from opbench_tasks.track.listing import find_alert

    given = sum(flag is not None for flag in (targets, versions, commits))
    if given > 1 or not (alert or (case and given)):
        raise UsageError("give an alert, or --case and one of --targets, --versions and --commits")
    choice = {"tag": tag, "mode": mode, "suite": suite, "store": store, "target": target}
    settings = settings_from(
        config, exclude=exclude, **choice, compare={"threshold_percent": threshold}
    )
    found = find_alert(Store(settings.store), alert)[0] if alert else None
    if found and build and not given:
        commits = "..".join(
            str(own.main_commit or own.torch_commit) for own in (found.last_good, found.first_bad)
        )
    if (index and not versions) or (build and not commits):
        raise UsageError("--index needs --versions, and --build needs --commits")
    if targets is not None:
        builds = _targets_named(settings, split_names(targets))
    elif versions is not None:
        like = settings.target_named(settings.target)
        builds = ranges.of_versions(like, package, versions, index)
    elif commits is not None:
        builds = ranges.of_commits(settings.target_named(settings.target), repo, commits, build)
    else:
        assert found
        builds = ranges.between(*with_consent(settings, lambda: subject.ends_of(settings, found)))
    if len(builds) < 2:
        raise UsageError("--targets needs two builds or more")
    if found:
        chosen = with_consent(settings, lambda: subject.of_alert(settings, found, case, direction))
    else:
        chosen = subject.by_name(settings, builds, case or "", direction)

    answers = bisect.bisect(settings, chosen, builds)
    if format in (Format.TABLE, Format.MARKDOWN):
        print_summary(summarise_bisection(answers), format)
    else:
        print_rows([answer.model_dump() for answer in answers], format, brief=[])
    if any(answer.verdict == BisectVerdict.UNFINISHED for answer in answers):
        raise KeyboardInterrupt
    if alert:
        try:
            add_to_alert(Store(settings.store), alert, answers)
        except OpbenchError as error:  # The user may have read-only access to the store.
            _log.warning("The result could not be added to the alert: %s", error)


@app.command()
def explain(
    what: Annotated[
        list[str],
        Argument(
            metavar="ALERT | BASELINE CANDIDATE", help="An alert's id, or two targets and --case."
        ),
    ],
    case: Case = None,
    direction: Direction = None,
    output: Annotated[
        Path,
        Option(metavar="DIR", help="The folder for the profiles, the script and the bug report."),
    ] = Path("opbench-explain"),
    tag: Tag = None,
    mode: Mode = None,
    suite: Suite = None,
    exclude: Exclude = None,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Profile one case on two builds, and show what differs."""
    from opbench_tasks.cause import explain, subject
    from opbench_tasks.cause.bug_reports import bug_report
    from opbench_tasks.cause.summaries import explanation_row, summarise_explanation
    from opbench_tasks.store.store import Store
    from opbench_tasks.targets.trees import from_merge_base
    from opbench_tasks.track.listing import find_alert

    if len(what) > 2 or (len(what) == 2 and not case):
        raise UsageError("give an alert, or a baseline, a candidate and --case")
    settings = settings_from(config, tag=tag, mode=mode, suite=suite, exclude=exclude, store=store)
    if len(what) == 1:
        alert, _ = find_alert(Store(settings.store), what[0])
        ends = with_consent(settings, lambda: subject.ends_of(settings, alert))
        good, bad = (build.as_target() for build in ends)
        chosen = with_consent(settings, lambda: subject.of_alert(settings, alert, case, direction))
    else:
        good, bad = _targets_named(settings, what)
        good = from_merge_base(good, bad)
        chosen = subject.by_name(settings, [good, bad], case or "", direction)
    files = [output / name for name in (*explain.TRACES, "reproduce.py", "report.md")]
    try:
        output.mkdir(parents=True, exist_ok=True)
        for file in files:  # Remove old files, so that none is mistaken for this case's.
            file.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"--output cannot be written: {error}") from None

    found = explain.explain(settings, chosen, good, bad, output.absolute())
    summary, script = summarise_explanation(found), found.inquiry.script
    for file, text in zip(files[2:], (script, bug_report(summary, script)), strict=True):
        if text:
            file.write_text(text, encoding="utf-8")
    if format in (Format.TABLE, Format.MARKDOWN):
        print_summary(summary, format)
    else:
        print_rows([explanation_row(found)], format, brief=[])
    _log.info("Wrote %s", ", ".join(str(file) for file in files if file.exists()))


def _targets_named(settings: "Settings", names: list[str]) -> "list[Target]":
    """Return the targets that these arguments name, keeping the names as the user typed them."""
    from opbench_tasks.targets.entries import anchored_name

    def absolute(path: str) -> str:
        return str(Path(path).expanduser().absolute())

    anchored = [anchored_name(name, settings.targets, absolute) for name in names]
    found = [
        replace(settings.target_named(a), name="working tree" if n == "." else n)
        for a, n in zip(anchored, names, strict=True)
    ]
    for target in found:
        target.interpreter()  # Report an invalid target before any other is installed.
    return found
