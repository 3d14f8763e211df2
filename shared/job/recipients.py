"""The addresses in a job's `notify_user`."""

import re

MAX_RECIPIENTS = 10

# Narrower than the standard: a `mail` program takes other forms for options, files or commands.
_ADDRESS = re.compile(r"\w[\w.+=-]{0,63}(@[A-Za-z0-9][A-Za-z0-9.-]{0,252})?", re.ASCII)


def recipients(text: str) -> list[str]:
    return list(dict.fromkeys(text.strip('"').replace(",", " ").split()))


def is_address(text: str) -> bool:
    """A mail address, or a user's name."""
    return _ADDRESS.fullmatch(text) is not None
