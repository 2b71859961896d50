"""A script that needs only torch and any custom operator, around a probe's recorded lines."""

from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from opbench_tasks.base.cases import Case
from opbench_tasks.base.document import Quoted
from opbench_tasks.measure.target import FIXED_ALLOCATOR
from opbench_tasks.summary.render import plain
from opbench_tasks.track.alerts import AlertKind

_BLOCK_US, _TOTAL_US = 1e3, 1e6


def write_script(
    case: Case,
    lines: Mapping[str, Sequence[str]],
    *,
    kind: AlertKind,
    threads: int,
    call_us: float,
    notes: Sequence[str] = (),
) -> str:
    calls = 1 if lines["restore"] else max(1, round(_BLOCK_US / call_us))
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template("reproducer.py.jinja").render(
        **lines,
        notes=[plain(Quoted(note)) for note in notes],
        kind=kind,
        threads=threads,
        accelerator=case.device if case.device in ("cuda", "xpu", "mps") else None,
        calls=calls,
        blocks=max(5, min(2000, round(_TOTAL_US / calls / call_us))),
        allocator={name: value for name, value in FIXED_ALLOCATOR.items() if "THRESHOLD" in name},
    )
