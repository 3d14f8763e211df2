"""Where checkpoints lie in SPOOL. The shadow writes them, and the schedd removes them."""

from pathlib import Path

from ..shared.config import Config
from ..shared.config.settings import pool

PARTIAL_SUFFIX = ".part"


def checkpoints_folder(config: Config) -> Path:
    """It has a folder for each job, named by its id, with a file for each `CheckpointName`."""
    return config[pool.SPOOL] / "checkpoints"
