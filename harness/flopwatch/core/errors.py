"""Failures that the user can mend. Each message names the cause and the fix."""

import difflib
from collections.abc import Iterable


class FlopwatchError(Exception):
    """Shown as one line, never as a traceback."""

    code = "error"
    exit_status = 3
    http_status = 503

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code is not None:
            self.code = code


class InputError(FlopwatchError):
    """Bad usage or input."""

    code = "bad_input"
    exit_status = 2
    http_status = 400


class EnvironmentFailure(FlopwatchError):
    """The machine lacks something, or something outside flopwatch failed."""

    code = "environment"
    exit_status = 3


class NotFound(InputError):
    code = "not_found"
    http_status = 404


class Conflict(InputError):
    """The request does not fit the present state, as when a lease has been lost."""

    code = "conflict"
    http_status = 409


class Forbidden(InputError):
    code = "forbidden"
    http_status = 403


class TooLarge(InputError):
    code = "too_large"
    http_status = 413


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, else all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    if nearest:
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(choices)}" if choices else "there are none to choose from"
