"""Files in SPOOL that the schedd shares with others: checkpoints, and the record of losses.

The shadow writes checkpoints, and the schedd removes them. The schedd records the acknowledged
changes that the queue has lost, and `kuntur up` and `kuntur doctor` show them.
"""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from ..shared.config import Config
from ..shared.config.settings import pool

PARTIAL_SUFFIX = ".part"  # of a checkpoint that is being written
LOSSES_FILE = "queue-losses.txt"


def checkpoints_folder(config: Config) -> Path:
    """Return the folder that has a subfolder for each job id, with a file per `CheckpointName`."""
    return config[pool.SPOOL] / "checkpoints"


def record_loss(spool: Path, since: float | None, clusters: Sequence[range]) -> None:
    """Append a line about a loss. `since` is the time of the last event that Redis still has."""
    named = [f"{ids[0]}" if len(ids) == 1 else f"{ids[0]} to {ids[-1]}" for ids in clusters if ids]
    changes = f"the changes after {_moment(since)}" if since else "all that it held"
    text = f"On {_moment(time.time())} the queue went back in time, and lost {changes}."
    if named:
        text += (
            f" Jobs submitted as cluster {', '.join(named)} are gone unless condor_history has "
            "them, and their event logs will not end; submit them again."
        )
    text += " Repeat any hold, release, edit or removal made since. Other jobs may run again.\n"
    with (spool / LOSSES_FILE).open("a") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def read_losses(spool: Path) -> list[str]:
    try:
        return (spool / LOSSES_FILE).read_text().splitlines()
    except FileNotFoundError:
        return []


def how_to_dismiss(spool: Path) -> str:
    return f"When that is dealt with, remove {spool / LOSSES_FILE}"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
