"""Where things are kept that all of a user's pools share, and that can be made again."""

import os
from contextlib import suppress
from pathlib import Path


def user_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else f"{_home()}/.cache", "kuntur")


def _home() -> str:
    """After a change of user, HOME may still be the other's."""
    home = os.path.expanduser("~")
    if os.name == "nt" or os.access(home, os.W_OK) or not os.path.exists(home):
        return home
    import pwd

    with suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_dir
    return home
