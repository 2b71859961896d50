"""Renders summaries as HTML. Jinja2 escapes every text that goes into one."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from opbench_tasks.base.document import Line, Link, Quoted, Summary
from opbench_tasks.summary.render import plain

# A template is named by its path in opbench_tasks/.
TEMPLATES = Environment(
    loader=PackageLoader("opbench_tasks", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["plain"] = plain
TEMPLATES.tests["quoted"] = lambda text: isinstance(text, Quoted)
TEMPLATES.tests["link"] = lambda text: isinstance(text, Link)


def as_html(summary: Summary) -> str:
    return _macro("document", summary)


def html_item(lines: Sequence[Line]) -> str:
    return _macro("item", lines)


def _macro(name: str, value: object) -> str:
    return str(getattr(TEMPLATES.get_template("summary/macros.html").module, name)(value))
