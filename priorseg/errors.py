"""The errors that the command line shows without a traceback."""

import errno
import re
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in a user's data, config or command. The message names it and its remedy."""


class UnreadableFile(UserError):
    """A fault of one image or video, which need not stop the work on others."""


_LESS_MEMORY = (
    "Lower --size, or in training --batch (train.accumulation=2 makes up for half the batch), "
    "and add --resume to go on from the last checkpoint."
)
# torch has no classes for these, only texts.
_REMEDIES = {
    "out of memory": f"The device ran out of memory. {_LESS_MEMORY}",
    "can't allocate memory": f"The machine ran out of memory. {_LESS_MEMORY}",
    "killed by signal: Killed": (
        "A loader's worker was killed, most likely for lack of memory. "
        "Lower dataloader.train.num_workers, and add --resume."
    ),
    **dict.fromkeys(
        ("shared memory", "</torch_"),
        "The loaders ran out of shared memory. Enlarge /dev/shm (Docker's --shm-size), or set "
        "dataloader.train.num_workers=0, and add --resume.",
    ),
}


def message_for(error: Exception) -> str | None:
    """What to tell a user who can mend the cause; None for a fault in a program."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full ({error}). What was written before is whole. Free some space, and "
            "run again; training goes on from its last checkpoint with --resume."
        )
    if isinstance(error, UserError | OSError):
        # A loader's worker puts its traceback in front of the message.
        return re.split(r"priorseg\.errors\.\w+: ", str(error))[-1].strip()
    if isinstance(error, MemoryError):
        return _REMEDIES["can't allocate memory"]
    known = (remedy for text, remedy in _REMEDIES.items() if text in str(error))
    return next(known, None) if isinstance(error, RuntimeError) else None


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
