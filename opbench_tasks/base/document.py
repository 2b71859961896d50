"""The structure of a summary, independent of the format that it is rendered in."""

from dataclasses import dataclass, field, replace

MOST_ROWS = 10


class Quoted(str):
    """Text that came from a user, such as a name or an error, which renderers must escape."""


class Link(str):
    """A URL from the settings.

    The settings reject markup characters in it, so it is not escaped.
    """


Line = tuple[str, ...]  # The parts of one line, which are joined without a separator.


class Sentence(str):
    """A string that remembers the `parts` it was joined from, so that a renderer can still escape
    the parts that came from a user.
    """

    parts: Line


@dataclass(frozen=True)
class Section:
    """A titled part of a summary: either a table, or a list of items.

    Each item is a first line followed by lines of detail.
    """

    title: str
    columns: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    items: list[list[Line]] = field(default_factory=list)
    left_out: int = 0

    def __len__(self) -> int:
        return len(self.rows) + len(self.items)

    def cut(self, most: int | None) -> "Section":
        kept = replace(self, rows=self.rows[:most], items=self.items[:most])
        return replace(kept, left_out=len(self) - len(kept))


@dataclass(frozen=True)
class Summary:
    headline: str
    facts: list[Line]
    sections: list[Section]
    footer: list[Line]

    @property
    def first_line(self) -> Line:
        return self.headline.parts if isinstance(self.headline, Sentence) else (self.headline,)
