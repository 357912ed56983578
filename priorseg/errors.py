"""The error that the command line shows without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in a user's data, config or command. The message names it and its remedy."""


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the nearest choice; empty if none is near."""
    nearest = get_close_matches(wrong, list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def require_choice(what: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if value not in choices:
        names = [str(choice) for choice in choices]
        raise UserError(
            f"{what} is {value!r}, but must be one of {', '.join(names)}."
            + suggestion(str(value), names)
        )
