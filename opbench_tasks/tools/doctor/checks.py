"""The result of one check."""

from dataclasses import dataclass
from enum import StrEnum


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Check:
    check: str
    status: CheckStatus
    found: str
    remedy: str | None = None


def fail_unless(good: object, check: str, found: str, remedy: str) -> Check:
    if good:
        return Check(check, CheckStatus.OK, found)
    return Check(check, CheckStatus.FAILED, found, remedy)


def warn_unless(good: object, check: str, found: str, remedy: str) -> Check:
    if good:
        return Check(check, CheckStatus.OK, found)
    return Check(check, CheckStatus.WARNING, found, remedy)
