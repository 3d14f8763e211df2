"""Reads and writes one user's files, which their agent opens and threads work on.

No file stays open between two pieces of work, so a transfer that stops has nothing to give back.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Generic, NamedTuple, TypeVar

from ..agent.client import Agent
from ..agent.identity import drop_thread_privileges
from ..agent.types import AgentError, FileContent, FileInfo
from ..errors import SHORTAGES
from .concurrency import AsyncCreditWindow, run_to_completion
from .limits import SMALL_FILE_BYTES

Result = TypeVar("Result")

# For each user, so that one user's stuck file server stops nobody else.
_DESCRIPTORS = 64
_THREADS = 8

_TRIES = 5
_RETRY_SECONDS = 0.25


class FileOperation(NamedTuple, Generic[Result]):
    """A file to open, and the blocking work to do with it."""

    path: str
    work: Callable[[int], Result]  # given the open file's descriptor, in a thread
    flags: int = os.O_RDONLY
    mode: int = 0o666
    beneath: str | None = None


class UserFiles:
    """One user's files, with their own threads and their own limit on open descriptors."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._descriptors = AsyncCreditWindow(_DESCRIPTORS)
        self._threads = ThreadPoolExecutor(_THREADS, "files")

    async def use(self, operation: FileOperation[Result]) -> Result:
        [result] = await self.use_each([operation])
        if isinstance(result, OSError):
            raise result
        return result

    async def use_each(self, operations: Sequence[FileOperation[Result]]) -> list[Result | OSError]:
        """Do each operation. Once begun, it is finished even if the caller is cancelled."""
        results = await self._use_once(operations)
        # The others are closed by now, so waiting cannot be what keeps descriptors short.
        while short := [index for index, result in enumerate(results) if _is_shortage(result)]:
            await asyncio.sleep(_RETRY_SECONDS)
            again = await self._use_once([operations[index] for index in short])
            for index, result in zip(short, again, strict=True):
                results[index] = result
        return results

    async def _use_once(
        self, operations: Sequence[FileOperation[Result]]
    ) -> list[Result | OSError]:
        if not operations:
            return []
        async with self._descriptors.using(None, len(operations)):
            return await run_to_completion(self._open_and_work(operations))

    async def stat(self, path: str, *, follow_links: bool = True) -> FileInfo:
        return await with_retries(lambda: self.agent.stat(path, follow_links=follow_links))

    async def find(self, path: str, *, follow_links: bool = True) -> FileInfo | None:
        try:
            return await self.stat(path, follow_links=follow_links)
        except FileNotFoundError:
            return None

    async def read_each(self, paths: Sequence[str]) -> Sequence[FileContent | OSError]:
        """Describe each file. A small one comes with its bytes."""
        return await with_retries_for_each(
            paths, lambda: self.agent.read_each(paths, SMALL_FILE_BYTES)
        )

    async def real_path(self, path: str) -> str:
        return await with_retries(lambda: self.agent.real_path(path))

    async def list_tree(self, folder: str) -> list[FileInfo]:
        return await with_retries(lambda: self.agent.list_tree(folder))

    async def _open_and_work(
        self, operations: Sequence[FileOperation[Result]]
    ) -> list[Result | OSError]:
        if len(operations) == 1:
            opened = [await self._open(operations[0])]
        else:
            opened = await asyncio.gather(*map(self._open, operations))
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            self._threads, _work_on_each, self.agent.user, operations, opened
        )

    async def _open(self, operation: FileOperation[Result]) -> int | OSError:
        path, _, flags, mode, beneath = operation
        call = partial(self.agent.open, path, flags, mode, beneath=beneath)
        try:
            return await _retry_if_agent_dies(call)
        except OSError as error:
            return error


@cache
def files_of(agent: Agent) -> UserFiles:
    return UserFiles(agent)


async def with_retries(call: Callable[[], Awaitable[Result]]) -> Result:
    """Make a repeatable call to an agent, again if it dies or descriptors run short."""
    while True:
        try:
            return await _retry_if_agent_dies(call)
        except OSError as error:
            if not _is_shortage(error):
                raise
        await asyncio.sleep(_RETRY_SECONDS)


async def with_retries_for_each(
    items: Sized, call: Callable[[], Awaitable[list[Result]]]
) -> Sequence[Result | OSError]:
    """`with_retries` for a call with a result for each item. If it fails, so does every item."""
    try:
        return await with_retries(call) if len(items) else []
    except OSError as error:
        return [error] * len(items)


async def _retry_if_agent_dies(call: Callable[[], Awaitable[Result]]) -> Result:
    for retry in range(1, _TRIES):
        try:
            return await call()
        except AgentError:
            await asyncio.sleep(_RETRY_SECONDS * retry)
    return await call()


def _is_shortage(result: object) -> bool:
    return isinstance(result, OSError) and result.errno in SHORTAGES


def _work_on_each(
    user: str, operations: Sequence[FileOperation[Result]], opened: Sequence[int | OSError]
) -> list[Result | OSError]:
    return [
        descriptor if isinstance(descriptor, OSError) else _work_on(user, operation, descriptor)
        for operation, descriptor in zip(operations, opened, strict=True)
    ]


def _work_on(user: str, operation: FileOperation[Result], descriptor: int) -> Result | OSError:
    try:
        try:
            drop_thread_privileges(user)
            return operation.work(descriptor)
        finally:
            os.close(descriptor)  # a file server may report a failed write only now
    except OSError as error:
        return error
