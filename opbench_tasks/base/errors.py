"""The errors that are shown to the user as a message, and the exit status of each."""


class OpbenchError(Exception):
    exit_status = 3


class UsageError(OpbenchError):
    """The user's command, settings or input is invalid."""

    exit_status = 2


class WorkError(OpbenchError):
    """The request was valid, but the work could not be done."""


class DamagedFile(WorkError):
    """A file in the store could be read, but its contents are invalid."""


class StoreDown(WorkError):
    """The store does not respond, or responds that the request should be retried later."""


def in_words(error: Exception) -> str:
    """Return the message of an OpbenchError, or the `repr` of any other, unexpected error."""
    return str(error) if isinstance(error, OpbenchError) else repr(error)


def raise_if_any(failures: list[str]) -> None:
    if failures:
        raise WorkError("; ".join(dict.fromkeys(failures)))
