"""The result of one check."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    check: str
    status: str  # "ok", "warning" or "failed".
    found: str
    remedy: str | None = None


def judged(check: str, good: object, found: str, remedy: str, otherwise: str = "failed") -> Check:
    return Check(check, "ok", found) if good else Check(check, otherwise, found, remedy)
