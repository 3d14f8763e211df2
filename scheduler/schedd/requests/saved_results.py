"""Handles the requests of `kuntur saved-results`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from ....shared.protocol.client.saved_results import ForgetResults, ListSavedResults, SavedResults
from ....shared.system.blocking import in_own_thread
from ....shared.transfer.concurrency import KeyedLocks
from ...spooled.results import ResultStore, ResultStoreError, ResultStores
from .session import RequestError, Routes, Session

Result = TypeVar("Result")


@dataclass
class SavedResultHandlers:
    """Lists and deletes a caller's own saved results. Not even root gets another's."""

    stores: ResultStores
    _turns: KeyedLocks = field(default_factory=KeyedLocks)

    def routes(self) -> Routes:
        return [ListSavedResults.handled_by(self.list_saved), ForgetResults.handled_by(self.forget)]

    async def list_saved(self, session: Session, _: ListSavedResults) -> SavedResults:
        return SavedResults(await self._use(session, ResultStore.clusters), self.stores.quota_bytes)

    async def forget(self, session: Session, request: ForgetResults) -> int:
        return await self._use(
            session, lambda store: store.forget(request.clusters, request.jobs, request.everything)
        )

    async def _use(self, session: Session, work: Callable[[ResultStore], Result]) -> Result:
        async with self._turns[session.user]:
            try:
                return await in_own_thread(partial(self.stores.use_once, session.user, work))
            except ResultStoreError as error:
                raise RequestError(f"Try again: {error}.") from None
