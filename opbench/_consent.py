"""Asks the user before running a target or file that is named in the store but not the settings."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from opbench_tasks.settings.model import Settings

Value = TypeVar("Value")


def with_consent(settings: "Settings", step: Callable[[], Value]) -> Value:
    """Call `step`. If it refuses to run untrusted code, ask the user, and retry if they agree."""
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
        f"The store names code that is not in your settings:\n{lines}Run it on this machine? [y/N] "
    )
    print(question, end="", file=sys.stderr, flush=True)
    answer = ""
    with suppress(OSError, AttributeError):  # The process may have no standard input.
        answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")
