"""The errors that porecall reports in one line, each with its exit status."""


class PorecallError(Exception):
    """A fault whose message is meant for the user."""

    exit_status = 1


class UsageError(PorecallError):
    """The request cannot work as given: a wrong option, path or model."""

    exit_status = 2


class ModelError(UsageError):
    """A model's files are damaged, or describe something that porecall cannot run."""


class ServerError(PorecallError):
    """The server cannot be reached, or has stopped answering."""


class BadFileError(PorecallError):
    """A signal file cannot be read, or not to its end."""
