"""Reads a TOML file of settings, and finds the line that an error message should point to."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.text_files import BadFile, read_text

LIMIT_MB = 1
# Patterns of common mistakes in a line that is not valid TOML, each with its advice.
_HINTS = {
    r"=\s*(?!true|false)(?i:true|false|yes|no)\s*(#|$)": "write true or false, in lower case",
    r"=\s*\d+,\d+\s*(#|$)": "write a decimal point, and no mark between thousands",
    "[\u2018\u2019\u201c\u201d\u201e]": "write straight quotes",
    "\xa0": "replace the no-break space with an ordinary one",
    r'"[^"]*\\': "write a path with backslashes in single quotes",
    r"=\s*[A-Za-z./~]": "put text in quotes",
}


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self._path, self._lines = path, read_text(path, LIMIT_MB, only_unicode=True).split("\n")
        try:
            self.values = tomllib.loads("\n".join(self._lines))
        except (ValueError, RecursionError) as error:
            cause, _, place = str(error).partition(" (at ")
            found = re.match(r"line (\d+)", place)
            number = int(found[1]) if found else len(self._lines)
            line = self._lines[number - 1][:1000]
            hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, line)]
            raise BadFile(
                path, number, "; ".join([f"not valid TOML: {cause}", *hints[:1]])
            ) from None

    def where(self, key: str, message: str) -> str:
        """Return the file and line of a dotted key, or of its table if the key is not in the file.

        If `key` is a table, the first word of the error's `message` is tried as a key in that
        table.
        """
        named = f"{key}.{message.partition(' ')[0]}.".lstrip(".")
        lines = [(len(found), -n) for n, found in self._keys() if named.startswith(f"{found}.")]
        return f"{self._path}, line {-max(lines)[1]}" if lines else str(self._path)

    def refuse_booleans(self, validated: Mapping[str, Any]) -> None:
        """Refuse `true` or `false` where a number is expected, since pydantic accepts them."""
        after = dict(_leaves(validated))
        for key, value in _leaves(self.values):
            if isinstance(value, bool) and type(after.get(key)) in (int, float):
                raise UsageError(f"{self.where(key, '')}: {key} takes a number, not true or false")

    def _keys(self) -> Iterator[tuple[int, str]]:
        """Yield the line number and the dotted name of each table and key in the file."""
        table = ""
        for number, line in enumerate(self._lines, 1):
            bare = re.sub(r"""[\s"']""", "", line)
            if header := re.match(r"\[+([^\]]+)\]", bare):
                table = header[1]
                yield number, table
            elif "=" in bare:
                yield number, f"{table}.{bare.partition('=')[0]}".lstrip(".")


def _leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
