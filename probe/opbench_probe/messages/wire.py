"""Messages are dataclasses, and travel as lines of JSON. A tuple arrives as a list."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

Reply = TypeVar("Reply")

_KIND = "\x1ekind"  # No key of a user's dict looks like this.
_kinds: dict[str, type[Message]] = {}


class Message:
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _kinds[cls.__name__] = cls


class Request(Message, Generic[Reply]):
    """A subclass names the type of its reply, and a function of `serving` answers it."""

    stage: ClassVar[str] = "load"  # Where its seconds are counted.
    # Its reply may hold a secret, and is masked. The others hold times, paths and digests, or
    # have a masking of their own.
    is_masked: ClassVar[bool] = True
    may_hold_a_script: ClassVar[bool] = False  # It is answered from inside the script's timer call.

    @property
    def time_limit(self) -> str | None:
        """Name the setting of `timing` that limits the wait. An interpreter's work has none."""
        return "timeout_s"


@dataclass(frozen=True)
class Refusal(Message):
    """The reply to a request that has failed."""

    status: str
    message: str


@dataclass(frozen=True)
class Address(Message):
    """How a probe finds a case."""

    file: str
    config_id: str
    grad_input: int = 0
    variant: str = ""


def encode(value: object) -> bytes:
    return json.dumps(value, default=_as_fields).encode() + b"\n"


def decode(line: bytes) -> Any:
    return json.loads(line, object_hook=_from_fields)


def _as_fields(value: object) -> dict[str, object]:
    if not isinstance(value, Message):
        raise TypeError(f"a {type(value).__name__} cannot be sent")
    return {_KIND: type(value).__name__, **vars(value)}


def _from_fields(fields: dict[str, Any]) -> object:
    return _kinds[fields.pop(_KIND)](**fields) if _KIND in fields else fields
