"""The failures that are told to the user as a message, each with its exit status."""


class OpbenchError(Exception):
    exit_status = 3


class UsageError(OpbenchError):
    """Bad usage or input."""

    exit_status = 2


class WorkError(OpbenchError):
    """The request was sound, but the work could not be done."""


class DamagedFile(WorkError):
    """A file of the store was read, and does not hold what it should."""


class StoreDown(WorkError):
    """The store does not answer, or asks us to come back later."""


def in_words(error: Exception) -> str:
    """Return an error's message, with its type if nobody foresaw it."""
    return str(error) if isinstance(error, OpbenchError) else repr(error)


def raise_if_any(failures: list[str]) -> None:
    if failures:
        raise WorkError("; ".join(dict.fromkeys(failures)))
