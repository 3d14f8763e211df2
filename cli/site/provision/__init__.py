"""Making and deleting accounts, with their queues, in brokers that are running."""

from collections.abc import Sequence
from typing import Protocol

from ...pool.accounts import Account


class Provisioner(Protocol):
    async def users(self) -> set[str]:
        """The names that are taken."""

    async def change(self, remove: Sequence[Account], add: Sequence[Account]) -> list[str]:
        """Delete accounts and close their connections, then make or update others, for good.

        It is safe to repeat. Returns what went wrong at nodes that the pool can do without.
        """
