"""The parts of a summary, whichever form it is shown in."""

from dataclasses import dataclass

MOST_ROWS = 15


class Quoted(str):
    """Text that came from a user, such as a name or an error, and must stay plain text."""


Line = tuple[str, ...]  # Its parts, to be joined as they are.


@dataclass(frozen=True)
class Section:
    title: str
    columns: list[str]
    rows: list[list[str]]
    left_out: int


@dataclass(frozen=True)
class Summary:
    headline: str
    facts: list[Line]
    sections: list[Section]
    footer: list[Line]


def section(
    title: str, columns: list[str], rows: list[list[str]], most: int | None = MOST_ROWS
) -> Section:
    return Section(title, columns, rows[:most], len(rows) - len(rows[:most]))


def headline(parts: list[tuple[object, str]], otherwise: str) -> str:
    """The texts whose condition holds, as a sentence."""
    text = ", ".join(text for shown, text in parts if shown) or otherwise
    return text[0].upper() + text[1:]
