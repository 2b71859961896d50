"""The base classes of messages, which are dataclasses sent as lines of JSON.

A tuple in a message arrives as a list.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

Reply = TypeVar("Reply")

_KIND = "\x1ekind"  # The key for a message's class name. It cannot clash with a user's keys.
_kinds: dict[str, type[Message]] = {}


class Message:
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _kinds[cls.__name__] = cls


class Request(Message, Generic[Reply]):
    """A message to a probe. `Reply` is the type of its reply; `serving` has its handler."""

    stage: ClassVar[str] = "load"  # The stage under which the request's duration is counted.
    # True if the reply may contain a secret, so that the parent must mask it. Other replies hold
    # only times, paths and digests, or are masked separately.
    is_masked: ClassVar[bool] = True
    # True if the request may stop a script at a timer call, and be answered from inside that call.
    may_hold_a_script: ClassVar[bool] = False

    @property
    def time_limit(self) -> str | None:
        """Name the `timing` setting that limits the wait for the reply, or None if none applies."""
        return "timeout_s"


@dataclass(frozen=True)
class Refusal(Message):
    """The reply to a request that has failed."""

    status: str
    message: str


@dataclass(frozen=True)
class Address(Message):
    """Identifies a case, so that a probe can find it in its benchmark file."""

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
        raise TypeError(f"a probe's message cannot hold a value of type {type(value).__name__}")
    return {_KIND: type(value).__name__, **vars(value)}


def _from_fields(fields: dict[str, Any]) -> object:
    return _kinds[fields.pop(_KIND)](**fields) if _KIND in fields else fields
