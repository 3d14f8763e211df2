"""Which local account a job runs as."""

import os
import pwd
from functools import cache


def account_for(schedd: str, owner: str) -> str:
    """Every job runs as the startd's own user, whoever sent it."""
    return own_account()


@cache
def own_account() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container that was started with a bare user id
        return str(os.getuid())
