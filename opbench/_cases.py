"""The commands `run`, `compare` and `list`."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from opbench import _report
from opbench._formats import MARKDOWN_ROWS, Format, print_compared, print_rows
from opbench._options import (
    DEFAULT_FAIL_ON,
    TARGET_HELP,
    Baseline,
    Cases,
    Config,
    Device,
    Exclude,
    FailOn,
    Mode,
    Operators,
    Output,
    StoreAt,
    Suite,
    Tag,
    Target,
    Threshold,
    Tolerance,
    Track,
    asks_for_a_step,
    findings_named,
    settings_from,
)
from opbench_tasks.base.cases import TO_EXCLUDE
from opbench_tasks.base.document import Line, Quoted, Summary
from opbench_tasks.base.errors import in_words

if TYPE_CHECKING:
    from opbench_tasks.gate.two_targets import ComparisonReport

app = typer.Typer(rich_markup_mode=None)
_log = logging.getLogger("opbench")


@app.command()
def run(
    tag: Tag = None,
    operators: Operators = None,
    device: Device = None,
    mode: Mode = None,
    suite: Suite = None,
    exclude: Exclude = None,
    config: Config = None,
    store: StoreAt = None,
    target: Target = None,
    baseline: Baseline = None,
    track: Track = None,
    resume: Annotated[
        str | None, Option(metavar="RUN_ID", help="Finish an interrupted run.")
    ] = None,
    prefect: Annotated[
        bool, Option("--prefect", help="Run through Prefect, on a temporary server if none is set.")
    ] = False,
    fail_on: FailOn = "none",
    format: Output = Format.TABLE,
) -> None:
    """Time cases on this machine, store the results and compare them with the last build."""
    from opbench_flows.local import run_locally

    choice = {"tag": tag, "operators": operators, "device": device, "mode": mode, "suite": suite}
    places = {"store": store, "target": target, "baseline": baseline, "track": track}
    settings, wanted = (
        settings_from(config, exclude=exclude, **choice, **places),
        findings_named(fail_on, of_a_run=True),
    )
    show = partial(_report.print_report, format=format)
    found = run_locally(settings, resume, prefect, track is not None, show)
    raise typer.Exit(bool(_report.findings_of(found) & wanted))


@app.command()
def compare(
    baseline: Annotated[str, Argument(help=TARGET_HELP)],
    candidate: Annotated[
        str, Argument(help="A target, as for BASELINE. `current` is opbench's own environment.")
    ],
    tag: Tag = None,
    operators: Operators = None,
    device: Device = None,
    mode: Mode = None,
    suite: Suite = None,
    exclude: Exclude = None,
    case: Cases = None,
    config: Config = None,
    threshold: Threshold = None,
    tolerance: Tolerance = None,
    fail_on: FailOn = DEFAULT_FAIL_ON,
    format: Output = Format.TABLE,
    comment: Annotated[
        bool, Option("--comment", help="In GitHub Actions, comment on the pull request.")
    ] = False,
) -> None:
    """Time two targets side by side on this machine, and give each case a verdict."""
    choice = {"tag": tag, "operators": operators, "device": device, "mode": mode, "suite": suite}
    rules = {"threshold_percent": threshold, "tolerance": tolerance}
    wanted = findings_named(fail_on)
    compared = run_comparison(
        baseline, candidate, choice | {"exclude": exclude}, rules, case, config, comment, wanted
    )
    found = print_compared(compared, format)
    compared.require_a_timed_case()
    raise typer.Exit(bool(found & wanted))


def run_comparison(
    baseline: str,
    candidate: str,
    choice: Mapping[str, object],
    rules: Mapping[str, object],
    case: list[str] | None,
    config: Path | None,
    comment: bool,
    wanted: set[str],
) -> "ComparisonReport":
    from opbench_tasks.gate.two_targets import compare_targets
    from opbench_tasks.summary.comparison import summarise_comparison

    # Declaring a destination keeps its token hidden from the code that is built and timed.
    post = {"pull-request": {"kind": "github"}} if comment else None
    with _commenting(comment) as post_comment:
        settings = settings_from(
            config,
            **choice,
            baseline=baseline,
            target=candidate,
            compare=rules,
            post=post,
        )
        if comment:
            from opbench_tasks.outputs.post.pull_request import PullRequest

            PullRequest.of_this_job().require_in(settings.target_named(settings.target))
        compared = compare_targets(
            settings.target_named(settings.baseline),
            settings.target_named(settings.target),
            settings.selection,
            settings.timing,
            settings.compare,
            settings.cache,
            only=case or (),
            needs_a_step=asks_for_a_step(wanted),
        )
    post_comment(summarise_comparison(compared, MARKDOWN_ROWS))
    return compared


@contextmanager
def _commenting(is_asked: bool) -> Iterator[Callable[[Summary], None]]:
    """Yield a function that posts a summary as the pull request's comment, if that is asked for.

    An exception in the block is posted too. Otherwise the comment would keep showing the verdict on
    an earlier commit.
    """
    if not is_asked:
        yield lambda _: None
        return
    from opbench_tasks.outputs.post.pull_request import PullRequest
    from opbench_tasks.summary.render import as_markdown

    pull_request = PullRequest.of_this_job()
    try:
        yield lambda summary: pull_request.tell(as_markdown(summary))
    except Exception as error:
        lines: list[Line] = [
            (Quoted(line),) for line in in_words(error).splitlines() if line.strip()
        ]
        pull_request.tell(as_markdown(Summary("Nothing was compared", lines, [], [])))
        raise


@app.command("list")
def list_cases(
    tag: Tag = None,
    operators: Operators = None,
    device: Device = None,
    mode: Mode = None,
    suite: Suite = None,
    exclude: Exclude = None,
    config: Config = None,
    target: Target = None,
    coverage: Annotated[
        bool, Option("--coverage", help="Run each case once, and list the ATen operators reached.")
    ] = False,
    format: Output = Format.TABLE,
) -> None:
    """List the cases that a run would time."""
    from opbench_tasks.discovery.coverage import coverage_in_words, find_coverage
    from opbench_tasks.discovery.discover import discover
    from opbench_tasks.measure.reservations import reserve
    from opbench_tasks.targets.opening import open_target
    from opbench_tasks.targets.resolve import resolve

    choice = {"tag": tag, "operators": operators, "device": device, "mode": mode, "suite": suite}
    settings = settings_from(config, exclude=exclude, **choice, target=target)
    resolved = resolve(settings.target_named(settings.target), settings.cache.downloads)
    with (
        reserve(settings.timing) if coverage else nullcontext(),
        open_target(resolved, settings.cache, settings.timing, pinned=False) as opened,
    ):
        found = discover(opened.wave, settings.selection)
        reached = find_coverage(opened, found.cases) if coverage else []
    if coverage:
        print_rows([*map(asdict, reached)], format, ["aten", "core", "covered", "why_not"])
        _log.info("%s", coverage_in_words(reached))
    else:
        rows = [asdict(case) for case in found.cases]
        for row in rows:
            del row["config_id"], row["grad_input"], row["former_op"], row["former_name"]
        brief = ["op", "device", "direction", "mode", "tag", "case_name"]
        traced = any(case.calls_per_step for case in found.cases)
        print_rows(rows, format, [*brief, "calls_per_step"] if traced else brief)
    for failure in (*found.broken_files, *found.init_failures):
        _log.warning("%s", failure)
    if found.broken_files:
        _log.warning("%s", TO_EXCLUDE)
