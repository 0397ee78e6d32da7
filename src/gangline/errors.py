"""Errors that a person can act on. Commands print them as one line, with no traceback."""

import re

_LONG_QUOTATION = re.compile(r"""(?<!\S)(['"])((?:(?!\1).){100})(?:(?!\1).){20,}\1""")


class GanglineError(Exception):
    """Something outside Gangline failed: the cluster, the network, a child process."""

    exit_code = 1


class NotFoundError(GanglineError):
    """There is no such job."""


class ImpossibleError(GanglineError):
    """The job could never start, so it was not submitted."""


class InputError(GanglineError):
    """What the user gave us is wrong: a flag, a file, a field of an object."""

    exit_code = 2

    def __init__(self, message: str, *, value: object = "") -> None:
        # Shorten quotations: the message may go into an event, and may quote a 256 KiB annotation.
        super().__init__(_LONG_QUOTATION.sub(r"\1\2...\1", message))
        self.value = str(value)
        """The offending text, by which a reader of files finds the line."""


class ArgumentError(InputError, ValueError):
    """A bad argument to a public function. Callers can catch it as a ValueError."""


def first_error(error: BaseException) -> BaseException:
    """The first error in a group of failed tasks, however deeply the groups are nested."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
