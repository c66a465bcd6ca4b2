"""Errors that are the user's to fix. The command line prints them as one line."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class ZooError(ValueError):
    """Bad input or a missing resource; the message names the cause and the remedy."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def with_type(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"


@contextmanager
def explained(failure: str, reason: Callable[[Exception], str] = with_type) -> Iterator[None]:
    """Whatever other people's code raises, as one line."""
    try:
        yield
    except ZooError:
        raise
    except Exception as error:
        raise ZooError(f"{failure}: {reason(error)}") from error


def unknown(kind: str, name: str, choices: Iterable[str]) -> ZooError:
    """The error for a name that is not among `choices`, with the nearest one."""
    choices = list(choices)
    nearest = [choice for choice in choices if choice.endswith(f".{name}")]
    nearest += difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    if nearest:
        return ZooError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    shown = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return ZooError(f"unknown {kind} {name!r}; choose from {shown}")
