"""A job's files on the machine: brought in, streamed while it runs, and sent back."""

from .helpers import helper_of
from .layout import Layout
from .shadows import Shadows
from .staging import Staging, StagingError, StagingNote

__all__ = ["Layout", "Shadows", "Staging", "StagingError", "StagingNote", "helper_of"]
