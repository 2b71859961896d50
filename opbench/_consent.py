"""Asks before a command runs what only the store names."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from opbench_tasks.settings.model import Settings

Value = TypeVar("Value")


def with_consent(settings: "Settings", step: Callable[[], Value]) -> Value:
    """Take the step, and take it again if the person agrees to what it has refused to run."""
    from opbench_tasks.settings.trust import NotTrusted, trust

    agreed: list[str] = []
    while True:
        try:
            return step()
        except NotTrusted as refusal:
            if {*refusal.recipes} <= {*agreed} or not _agrees(refusal.recipes):
                raise
            agreed += refusal.recipes
            trust(settings, refusal.recipes)


def _agrees(recipes: list[str]) -> bool:
    lines = "".join(f"  {recipe}\n" for recipe in recipes)
    question = (
        f"The store names what your settings do not:\n{lines}Run that on this machine? [y/N] "
    )
    print(question, end="", file=sys.stderr, flush=True)
    answer = ""
    with suppress(OSError, AttributeError):  # It has no standard input.
        answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")
