"""Progress and warnings, which go to standard error."""

import re
import sys

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Users' text, with nothing in it that a terminal would obey."""
    return _CONTROL.sub("?", text)


def one_line(text: str) -> str:
    """Users' text within a line of ours, where it cannot start a line that looks like ours."""
    return " ↵ ".join(text.splitlines())


def warn(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)
