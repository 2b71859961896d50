"""Writes docs/reference.md from the commands, the settings' models and the tables' schemas.

python -m docs.generate_reference
"""

import dataclasses
import json
import re
import typing
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa
import typer
from pydantic import BaseModel

from opbench._cli import app
from opbench_tasks.settings import descriptions as about_settings
from opbench_tasks.settings.destinations import KINDS, AnyDestination, Destination
from opbench_tasks.settings.model import Settings
from opbench_tasks.store import descriptions as about_columns
from opbench_tasks.store.schema import TABLES
from opbench_tasks.tools.analysis.records import ALERTS, RUNS
from opbench_tasks.trends.levels import LEVELS

PAGE = Path(__file__).with_name("reference.md")
_RESULTS_AS_READ = TABLES["results"].append(pa.field("dtype", pa.string()))  # It is derived.
SCHEMAS = TABLES | {"results": _RESULTS_AS_READ, "levels": LEVELS, "runs": RUNS, "alerts": ALERTS}
_SHARED_FROM = 4  # An option of this many commands is described once, and not under each.
_REQUIRED = object()


@dataclass(frozen=True)
class Row:
    """An option, a setting or a column. `detail` is a default value or a type."""

    name: str
    detail: str
    meaning: str


@dataclass(frozen=True)
class Section:
    """A command or a table. `shared` names the rows that are described elsewhere."""

    title: str
    introduction: str
    rows: list[Row]
    shared: list[str] = dataclasses.field(default_factory=list)


def _command_sections(command: Any, title: str) -> Iterator[Section]:
    context = typer.Context(command)
    rows = []
    for parameter in command.params:
        name = re.sub(r" <(str|int|path|list\[\w+\])>$", "", parameter.get_help_record(context)[0])
        name = name.replace("<%Y-%m-%d>", "YYYY-MM-DD")
        if parameter.param_type_name == "argument":
            name = name.upper()
        default = _REQUIRED if parameter.required else parameter.default or None
        rows.append(Row(name, _default_text(default), parameter.help or ""))
    yield Section(title, command.help, rows)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command_sections(subcommand, f"{title} {name}")


def commands() -> tuple[list[Section], list[Row]]:
    """Return each command with its own options, and the options that many commands share."""
    sections = list(_command_sections(typer.main.get_command(app), "opbench"))
    uses = Counter(row for section in sections for row in section.rows)
    shared = [row for row in uses if uses[row] >= _SHARED_FROM and row.name.startswith("--")]
    return [
        dataclasses.replace(
            section,
            rows=[row for row in section.rows if row not in shared],
            shared=[row.name.split()[0] for row in section.rows if row in shared],
        )
        for section in sections
    ], shared


def _default_text(value: object) -> str:
    if value is _REQUIRED:
        return "required"
    if value is None or value in ((), {}):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return f"`{value if isinstance(value, str | Path) else json.dumps(value)}`"


def _defaults(model: Any) -> dict[str, object]:
    """Return the keys of a pydantic model or a dataclass, each with its default."""
    if dataclasses.is_dataclass(model):
        return dataclasses.asdict(typing.cast(Any, model)())
    return {
        name: _REQUIRED if field.is_required() else field.default
        for name, field in model.model_fields.items()
    }


def _settings_tables() -> dict[str, dict[str, object]]:
    """Return each table of the settings file, with its keys and their defaults."""
    tables = {"": _defaults(Settings)}
    for name, field in Settings.model_fields.items():
        title, model = name, typing.cast(Any, field.annotation)
        if typing.get_origin(model) is dict:
            title, model = f"{name}.NAME", typing.get_args(model)[1]
        if model is AnyDestination:
            tables[title] = {"kind": _REQUIRED, **_defaults(Destination)}
            for kind, destination in KINDS.items():
                own = {k: v for k, v in _defaults(destination).items() if k not in tables[title]}
                tables[f"{title} ({kind})"] = own
        elif dataclasses.is_dataclass(model) or isinstance(field.default, BaseModel | dict):
            tables[title] = _defaults(model)
        else:
            continue
        del tables[""][name]
    return tables


def settings() -> Iterator[Section]:
    tables, module = _settings_tables(), about_settings.__file__
    _require_descriptions("the tables", tables, about_settings.TABLES, module)
    for title, defaults in tables.items():
        meanings = about_settings.KEYS.get(title, {})
        _require_descriptions(f"[{title}]", defaults, meanings, module)
        rows = [Row(key, _default_text(value), meanings[key]) for key, value in defaults.items()]
        yield Section(title, about_settings.TABLES[title], rows)


def _type_text(kind: pa.DataType) -> str:
    if isinstance(kind, pa.MapType):
        return "map of text"
    if isinstance(kind, pa.ListType):
        return f"list of {_type_text(kind.value_type)}"
    if isinstance(kind, pa.StructType):
        return "records with " + ", ".join(f"`{field.name}`" for field in kind)
    name = str(kind).partition("[")[0]
    return {"string": "text", "double": "float64", "date32": "date"}.get(name, name)


def columns() -> Iterator[Section]:
    module = about_columns.__file__
    _require_descriptions("the tables", SCHEMAS, about_columns.TABLES, module)
    earlier: set[str] = set()
    for title, schema in SCHEMAS.items():
        meanings = about_columns.COLUMNS.get(title, {})
        shared = [name for name in schema.names if name in earlier and name not in meanings]
        own = {field.name: field.type for field in schema if field.name not in shared}
        _require_descriptions(title, own, meanings, module)
        rows = [Row(name, _type_text(kind), meanings[name]) for name, kind in own.items()]
        yield Section(title, about_columns.TABLES[title], rows, shared)
        earlier |= own.keys()


def _require_descriptions(
    place: str, names: Collection[str], described: Collection[str], module: str
) -> None:
    if missing := sorted({*names} - {*described}):
        raise ValueError(f"{place}: add a description of {', '.join(missing)} to {module}")
    if stale := sorted({*described} - {*names}):
        raise ValueError(f"{place}: remove the description of {', '.join(stale)} from {module}")


def render() -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PAGE.parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    sections, shared_options = commands()
    return environment.get_template(f"{PAGE.name}.jinja").render(
        commands=sections, shared_options=shared_options, settings=settings(), tables=columns()
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
