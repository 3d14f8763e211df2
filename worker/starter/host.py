"""The startd, as a starter needs it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Protocol

from ..containment.isolation import Isolator
from ..staging import InputCache, Shadows
from ..universes.universes import Universes
from .spares import Spares

if TYPE_CHECKING:
    from .starter import Starter

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class Host(Protocol):
    input_cache: InputCache
    isolator: Isolator
    shadows: Shadows
    spares: Spares
    spawn: Spawn
    universes: Universes

    def report(self, starter: "Starter") -> None:
        """Pass on the starter's `status`, and show what it is doing in the slot's ad."""

    def report_start(self, starter: "Starter") -> None:
        """The same, for the start of the job's process."""

    def release(self, starter: "Starter") -> None:
        """The attempt is over and confirmed."""
