"""Finding out why a command has to wait."""

import errno
import os
import tempfile
from pathlib import Path
from typing import Any

from ..config import Config
from ..config.settings import pool as settings
from .caller import connect, final_value
from .connection import NoPoolError, RefusedError

_NEEDED_BYTES = 50_000_000  # with less, RabbitMQ stops all traffic
_TRIAL_BYTES = 2**16


def ask_briefly(config: Config, request: str, *, patience: float, **arguments: object) -> Any:
    """The schedd's answer. Raises KunturError if there is none, or it takes several seconds."""
    pauses = iter(range(2))

    def give_up() -> None:
        if next(pauses, None) is None:
            raise NoPoolError("The schedd does not answer. `kuntur doctor` may say why.")

    connection = connect(config, patience, give_up)
    try:
        return final_value(connection.request(request, arguments))
    finally:
        connection.close()


def reason_for_delay(config: Config) -> str:
    """Empty if the schedd is merely busy."""
    if shortage := disk_shortage(config):
        return shortage
    try:
        return str(ask_briefly(config, "obstacle", patience=0))
    except RefusedError:
        return ""
    except NoPoolError as error:
        return str(error)


def disk_shortage(config: Config) -> str:
    """Empty if the pool's own folders have room."""
    for folder in (config[settings.LOCAL_DIR], config[settings.SPOOL]):
        if lacks_room(folder, _NEEDED_BYTES):
            return f"The disk of {folder} is full or nearly so. The pool goes on once it has room."
    return ""


def lacks_room(folder: Path, needed: int) -> bool:
    try:
        disk = os.statvfs(folder)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < needed:
            return True
        with tempfile.TemporaryFile(dir=folder) as trial:  # only a write meets a quota
            trial.write(bytes(min(needed, _TRIAL_BYTES)))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False
