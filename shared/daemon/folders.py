"""Who may enter a daemon's folders in a shared pool."""

import os
import stat
from pathlib import Path

from ..config import Config
from ..config.settings import pool, starter
from ..errors import KunturError

PRIVATE = 0o700
PASSABLE = 0o755


def secure_folders(config: Config) -> None:
    """Users pass through RUN to the schedd's socket and through EXECUTE to their sandboxes."""
    if not config[starter.SHARED_POOL]:
        return
    if os.geteuid() != 0:
        raise KunturError("SHARED_POOL is true, so the daemons must run as root")
    secure_folder(config[pool.RUN], 0o711)
    secure_folder(config[pool.RUN] / "agents", PRIVATE)
    secure_folder(config[pool.EXECUTE], PASSABLE)
    secure_folder(config[pool.SPOOL], PRIVATE)
    secure_folder(config[pool.LOG], PRIVATE)


def secure_folder(folder: Path, mode: int) -> None:
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        status = folder.stat()
        # One such as /tmp is everybody's, and not for a daemon to close.
        if status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH:
            raise KunturError(
                f"{folder} can be changed by others than root. A shared pool needs folders of "
                "its own for RUN, EXECUTE, SPOOL and LOG."
            )
        folder.chmod(mode)
    except OSError as error:
        raise KunturError(f"cannot make {folder}: {error.strerror}") from None
