"""Finds the plain values of the loops and the calls that have led a script to its timer."""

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

_WHO = r"(.*_)?(provider|impl|implementation|backend|variant|framework|lib|library|engine)"
_LABEL = re.compile(r"(.*_)?(name|label|title)")
_LONGEST_TEXT, _MOST_ITEMS = 60, 8
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


@dataclass
class Circumstances:
    """All values are texts, and the outermost come first."""

    of_loops: dict[str, str] = field(default_factory=dict)
    of_calls: dict[str, str] = field(default_factory=dict)  # Those that no loop has given.
    are_written: set[str] = field(default_factory=set)  # Arguments that stand in the source.
    loops: list[dict[str, str]] = field(default_factory=list)  # The values again, by loop.
    who: str = ""  # The provider, or the like, that does the work.

    def without(self, text: str) -> Circumstances:
        """Leave out the loops that have given that text, with all their other variables."""
        gone = {name for loop in self.loops if text in loop.values() for name in loop}
        of_loops = {name: own for name, own in self.of_loops.items() if name not in gone}
        of_calls = {name: own for name, own in self.of_calls.items() if own != text}
        return replace(self, of_loops=of_loops, of_calls=of_calls)

    @property
    def label(self) -> str:
        named = {**self.of_calls, **self.of_loops}.items()
        return next((text for name, text in named if _LABEL.fullmatch(name)), "")


def says_who(name: str) -> bool:
    return bool(re.fullmatch(_WHO, name.lower()))


def circumstances_of(caller: FrameType, is_own: IsOwn) -> Circumstances:
    frames = [frame for frame in stack_from(caller) if is_own(frame.f_globals)][::-1]
    found = Circumstances()
    for frame in frames:
        for names, is_over_providers in _loops_around(_source_of(frame), frame.f_lineno):
            values = {name: frame.f_locals[name] for name in names if name in frame.f_locals}
            _add(found, of_loop := dict[str, str](), values, is_over_providers)
            found.loops.append(of_loop)
            found.of_loops = {**found.of_loops, **of_loop, **found.of_loops}
    words = {word for frame in frames for word in _words_in(_source_of(frame))}
    for frame in frames:
        code, own = frame.f_code, dict[str, str]()
        given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        _add(found, own, {name: frame.f_locals.get(name) for name in given if name != "self"})
        for name, text in own.items():
            if text not in (found.who, *found.of_loops.values()):
                found.of_calls.setdefault(name, text)
    found.are_written = {
        name for name, text in found.of_calls.items() if _words_in(text) <= {*words, "torch"}
    }
    return found


def plain_text(value: object) -> str | None:
    """Return None for what would not read well in a name, or the same in every process."""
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
    found: Circumstances, into: dict[str, str], values: dict[str, object], are_who: bool = False
) -> None:
    for name, value in _flattened(values):
        text = plain_text(value)
        names_a_worker = isinstance(value, (str, enum.Enum)) or callable(value)
        if (are_who or says_who(name)) and names_a_worker and not found.who:
            found.who = text or str(getattr(value, "__name__", "")).replace("<lambda>", "")
        elif text and not name.startswith("_") and text != found.who:
            into.setdefault(name, text)


def _flattened(values: dict[str, object]) -> Iterator[tuple[str, object]]:
    """A dict or a record, such as a config, stands for its entries."""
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
    """List each one's variables, and whether it goes through providers, the outermost first."""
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
        is_counted = over[:1] == ["enumerate"]
        over = [word for word in over if word not in ("enumerate", "items", "keys", "values")]
        is_over_providers = len(over) == 1 and says_who(re.sub("ies$", "ys", over[0].lower())[:-1])
        found.append((names[is_counted:], is_over_providers))
    return found
