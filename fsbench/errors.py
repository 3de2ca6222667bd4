"""Errors that a user can put right. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in a command, a setting or a file. The message names the cause and the fix."""


class DivergedError(UserError):
    """Takes the symptom."""

    def __str__(self) -> str:
        return f"The model diverged: {self.args[0]}. It has no score. Try a lower rate, as in --set lr=0.01."


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else repr(error)


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The refusal of an unknown name, with the nearest known ones."""
    names = sorted(known)
    if nearest := get_close_matches(name, names):
        return UserError(f"Unknown {kind} {name!r}. Did you mean {' or '.join(nearest)}?")
    if not names:
        return UserError(f"Unknown {kind} {name!r}: there is none yet.")
    return UserError(f"Unknown {kind} {name!r}. Known: {', '.join(names[:30])}{', ...' * (len(names) > 30)}")
