"""Fetches the secrets that the settings refer to, and keeps them out of error messages."""

import os
from collections.abc import Callable

from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.secrets import masked, pieces_of

ReadBlock = Callable[[str], str]


class Secrets:
    def __init__(self, read_block: ReadBlock) -> None:
        self._read_block, self._known = read_block, dict[str, str]()

    def reveal(self, reference: str) -> str:
        if reference not in self._known:
            kind, _, name = reference.partition(":")
            value = (os.environ.get(name, "") if kind == "env" else self._read_block(name)).strip()
            if not value:
                raise WorkError(f"{reference} is not set where the report runs")
            if not value.isprintable():
                raise WorkError(f"{reference} holds a line break or a control character")
            self._known[reference] = value
        return self._known[reference]

    def hide(self, text: str) -> str:
        """A server's answer may repeat a token, or the path of an address."""
        for reference, value in self._known.items():
            for piece in sorted({value, *pieces_of(value)}, key=len, reverse=True):
                text = text.replace(piece, f"({reference})")
        return masked(text)
