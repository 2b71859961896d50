"""The failures that are told to the user as a message, each with its exit status."""


class OpbenchError(Exception):
    exit_status = 3


class UsageError(OpbenchError):
    """Bad usage or input."""

    exit_status = 2


class WorkError(OpbenchError):
    """The request was sound, but the work could not be done."""


class StoreDown(WorkError):
    """The store does not answer, or asks us to come back later."""
