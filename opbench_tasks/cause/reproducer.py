"""Writes a reproducer script, which needs only torch and the case's libraries."""

import ast
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from opbench_probe.messages.explaining import Recording
from opbench_tasks.base.cases import Case
from opbench_tasks.base.document import Quoted
from opbench_tasks.measure.target import FIXED_ALLOCATOR
from opbench_tasks.summary.render import plain
from opbench_tasks.track.alerts import AlertKind

_BLOCK_US = 1e3
_MOST_QUEUED = 50  # The most calls in one timed block on an accelerator.


def write_script(
    case: Case,
    lines: Recording,
    *,
    kind: AlertKind,
    threads: int,
    call_us: float,
    notes: Sequence[str] = (),
    timer: str | None = None,
    is_the_launch: bool = False,
) -> str:
    """Return the source of a standalone script that runs the recorded `lines` of a case.

    `timer` is the timer that measured the case, which the script imitates. `notes` become comments
    at the top.
    """
    measure = "host" if case.device == "cpu" else "whole"
    if is_the_launch or timer in ("graph", "events"):
        measure = "launch" if is_the_launch else "kernel"
    calls = 1 if lines.restore and measure != "kernel" else max(1, round(_BLOCK_US / call_us))
    calls = calls if measure == "host" else min(calls, _MOST_QUEUED)
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template("reproducer.py.jinja").render(
        **vars(lines),
        notes=[plain(Quoted(note)) for note in notes],
        made_anew=[name for line in lines.restore for name in _assigned_in(line)],
        kind=kind,
        threads=threads,
        accelerator=case.device,
        measure=measure,
        graph=measure == "kernel" and timer == "graph" and kind == AlertKind.SLOWER,
        calls=calls,
        allocator={name: value for name, value in FIXED_ALLOCATOR.items() if "THRESHOLD" in name},
    )


def _assigned_in(line: str) -> list[str]:
    names = (node for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store) and name.id != "_"]
