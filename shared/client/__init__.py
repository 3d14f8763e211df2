"""How commands and programs talk to a schedd."""

from .connection import NoPoolError, RefusedError
from .requests import Action, ActionResult, AdKind, Batch, Selection, Summary
from .schedd import Schedd

__all__ = [
    "Action",
    "ActionResult",
    "AdKind",
    "Batch",
    "NoPoolError",
    "RefusedError",
    "Schedd",
    "Selection",
    "Summary",
]
