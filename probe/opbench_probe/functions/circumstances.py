"""Collects the loop variables and function arguments that are in effect at a script's timer call.

These values, such as a size or a provider's name, are used to name the case that the call times.
"""

from __future__ import annotations

import ast
import enum
import functools
import linecache
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import FrameType, SimpleNamespace

import torch

from opbench_probe.functions.callers import IsOwn, stack_from
from opbench_probe.runtime.tensors import attributes_of

_PROVIDER_NAME = (
    r"(.*_)?(provider|impl|implementation|backend|variant|framework|lib|library|engine)"
)
_LABEL = re.compile(r"(.*_)?(name|label|title)")
_LONGEST_TEXT, _MOST_ITEMS = 60, 8
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


@dataclass
class Circumstances:
    """The values in effect at one timer call, as text, from the outermost loop or call inwards."""

    of_loops: dict[str, str] = field(default_factory=dict)  # Variables of the enclosing loops.
    # Arguments of the enclosing calls, except those that repeat a loop's value or the provider.
    of_calls: dict[str, str] = field(default_factory=dict)
    # The names of the arguments whose values appear literally in the script's source.
    literal_arguments: set[str] = field(default_factory=set)
    loops: list[dict[str, str]] = field(default_factory=list)  # `of_loops`, split by loop.
    provider: str = ""  # The implementation that is being timed, such as "triton".

    def without(self, text: str) -> Circumstances:
        """Return a copy without the arguments and the whole loops that have `text` as a value."""
        gone = {name for loop in self.loops if text in loop.values() for name in loop}
        of_loops = {name: own for name, own in self.of_loops.items() if name not in gone}
        of_calls = {name: own for name, own in self.of_calls.items() if own != text}
        return replace(self, of_loops=of_loops, of_calls=of_calls)

    @property
    def label(self) -> str:
        named = {**self.of_calls, **self.of_loops}.items()
        return next((text for name, text in named if _LABEL.fullmatch(name)), "")


def is_provider_name(name: str) -> bool:
    return bool(re.fullmatch(_PROVIDER_NAME, name.lower()))


def circumstances_of(caller: FrameType, is_own: IsOwn) -> Circumstances:
    frames = [frame for frame in stack_from(caller) if is_own(frame.f_globals)][::-1]
    found = Circumstances()
    for frame in frames:
        for names, is_over_providers in _loops_around(_source_of(frame), frame.f_lineno):
            values = {name: frame.f_locals[name] for name in names if name in frame.f_locals}
            of_loop: dict[str, str] = {}
            _add(found, of_loop, values, is_over_providers)
            found.loops.append(of_loop)
            found.of_loops = {**found.of_loops, **of_loop, **found.of_loops}
    words = {word for frame in frames for word in _words_in(_source_of(frame))}
    for frame in frames:
        code, own = frame.f_code, dict[str, str]()
        given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        _add(found, own, {name: frame.f_locals.get(name) for name in given if name != "self"})
        for name, text in own.items():
            if text not in (found.provider, *found.of_loops.values()):
                found.of_calls.setdefault(name, text)
    found.literal_arguments = {
        name for name, text in found.of_calls.items() if _words_in(text) <= {*words, "torch"}
    }
    return found


def plain_text(value: object) -> str | None:
    """Return the value as short text for a case's name, or None if it is unsuitable.

    A value is unsuitable if it would be hard to read, or might differ between processes.
    """
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, (bool, int, float, torch.dtype)):
        return str(value)
    if isinstance(value, str):
        return value if 0 < len(value) <= _LONGEST_TEXT and not value.startswith("/") else None
    if isinstance(value, (list, tuple)) and 0 < len(value) <= _MOST_ITEMS:
        texts = [plain_text(item) if not isinstance(item, str) else None for item in value]
        return "x".join(filter(None, texts)) if all(texts) else None
    return None


def _add(
    found: Circumstances,
    into: dict[str, str],
    values: dict[str, object],
    are_providers: bool = False,
) -> None:
    """Put the values into `into` as text, except a provider's name, which goes into `found`."""
    for name, value in _flattened(values):
        text = plain_text(value)
        can_be_a_provider = isinstance(value, (str, enum.Enum)) or callable(value)
        if (are_providers or is_provider_name(name)) and can_be_a_provider and not found.provider:
            found.provider = text or str(getattr(value, "__name__", "")).replace("<lambda>", "")
        elif text and not name.startswith("_") and text != found.provider:
            into.setdefault(name, text)


def _flattened(values: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Yield each name and value, expanding a dict, dataclass or named tuple into its entries."""
    for name, value in values.items():
        kind = type(value)
        if kind is SimpleNamespace or hasattr(kind, "__dataclass_fields__"):
            value = attributes_of(value)
        elif isinstance(value, tuple) and hasattr(kind, "_fields"):
            value = dict(zip(kind._fields, value))
        if type(value) is dict:
            yield from ((key, item) for key, item in value.items() if isinstance(key, str))
        else:
            yield name, value


def _source_of(frame: FrameType) -> str:
    return "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))


@functools.cache
def _words_in(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text))


@functools.cache
def _loops_around(source: str, line: int) -> list[tuple[list[str], bool]]:
    """List the loops that enclose that line, outermost first.

    Each entry has the loop's variable names, and whether the loop iterates over providers.
    """
    loops: list[ast.For | ast.comprehension] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.For) and node.body[0].lineno <= line <= (node.end_lineno or line):
            loops.append(node)
        elif isinstance(node, _COMPREHENSIONS) and node.lineno <= line <= (node.end_lineno or line):
            loops += node.generators
    found = []
    for loop in loops:
        names = re.findall(r"\w+", ast.unparse(loop.target))
        over = re.findall(r"\w+", ast.unparse(loop.iter))
        if over[:1] == ["enumerate"]:
            names = names[1:]  # The first variable is only the index.
        over = [word for word in over if word not in ("enumerate", "items", "keys", "values")]
        is_over_providers = len(over) == 1 and is_provider_name(_singular(over[0]))
        found.append((names, is_over_providers))
    return found


def _singular(plural: str) -> str:
    word = plural.lower()
    return word[:-3] + "y" if word.endswith("ies") else word[:-1]
