"""A job's files on the machine: brought in, streamed while it runs, and sent back."""

from .cache import InputCache
from .failures import StagingError
from .helpers import helper_of
from .layout import Layout
from .outputs import RoomWait
from .shadows import Shadows
from .staging import Staging, StagingNote

__all__ = [
    "InputCache",
    "Layout",
    "RoomWait",
    "Shadows",
    "Staging",
    "StagingError",
    "StagingNote",
    "helper_of",
]
