"""Errors that the user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in the input. Its message names the cause and the remedy; commands print it and exit with 2."""


class SourceAbsentError(UserError):
    """A source's files are not on this machine."""


def did_you_mean(word: str, options: Iterable[str]) -> str:
    """Return a sentence that offers the nearest option, or lists them all if none is near."""
    choices = sorted(options)
    nearest = get_close_matches(word, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"The choices are: {', '.join(choices)}."


def name_some(names: Iterable[str], most: int = 5) -> str:
    """Join the first few names, and count the rest."""
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
