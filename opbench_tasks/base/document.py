"""The parts of a summary, whichever form it is shown in."""

from dataclasses import dataclass, field, replace

MOST_ROWS = 10


class Quoted(str):
    """Text that came from a user, such as a name or an error, and must stay plain text."""


class Link(str):
    """A web address from the settings, which allow no character in it that is markup."""


Line = tuple[str, ...]  # Its parts, to be joined as they are.


class Sentence(str):
    """Plain text that keeps its parts, for the forms that mark a user's text among them."""

    parts: Line


@dataclass(frozen=True)
class Section:
    """A table, or a list whose items each have a first line and then details."""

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
