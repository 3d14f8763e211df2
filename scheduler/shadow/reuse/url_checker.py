"""Asks stores whether jobs' URL inputs have changed, through a process that runs as their owner.

That process, `url_helper`, answers many questions at a time, and ends once it is left idle.
"""

import asyncio
import itertools
import json
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from ....shared.classad import ClassAd
from ....shared.errors import KunturError
from ....shared.job import urls
from ....shared.job.arguments import job_environment
from ....shared.system.accounts import fetch_account
from ....shared.system.blocking import in_own_thread
from ..inputs import InputServer
from .keys import UnknownInputsError

_NEEDED = ("Iwd", "TransferPlugins", urls.SECRETS, urls.PROFILE, urls.REGION, urls.ENDPOINT)
_IDLE_SECONDS = 30
_ANSWER_SECONDS = 600
_MAX_HELPERS_PER_OWNER = 4

_Spawn = Callable[[Coroutine[Any, Any, None]], object]
_Settings = tuple[tuple[str, str], ...]


class UrlChecker:
    """Keeps a helper for each owner and set of network variables, while there are questions."""

    def __init__(self, spawn: _Spawn) -> None:
        self._spawn = spawn
        self._helpers: dict[str, dict[_Settings, _UrlHelper]] = {}

    async def validators(self, owner: str, job: ClassAd, inputs: InputServer) -> list[str]:
        """A text for each of the job's URL inputs, which changes whenever its content does."""
        if not (sources := [entry.source for entry in urls.url_inputs(job)]):
            return []
        if any(urls.scheme_of(url) == "file" for url in sources):
            raise UnknownInputsError("a file:// input is a file of the machine's")
        is_s3 = any(urls.scheme_of(url) in urls.S3_SCHEMES for url in sources)
        paths = urls.s3_files(job) if is_s3 else []  # a spooled job's are in its snapshot
        files = {path: (await inputs.read_setting(path)).hex() for path in paths}
        variables = job_environment(job).items()
        settings = tuple(sorted(v for v in variables if v[0].lower() in urls.NETWORK_VARIABLES))
        helpers = self._helpers.setdefault(owner, {})
        if settings not in helpers:
            if len(helpers) >= _MAX_HELPERS_PER_OWNER:
                raise UnknownInputsError("its owner's jobs have too many different proxies")
            helpers[settings] = _UrlHelper()
            self._spawn(helpers[settings].run(owner, settings, partial(helpers.pop, settings)))
        ad = {name: text for name in (*_NEEDED, *urls.S3_FILES) if (text := job.text(name))}
        return await helpers[settings].ask([sources, ad, files])


class _UrlHelper:
    """One process. A question is a line of JSON, and so is its answer."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[object]] = {}
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()

    async def ask(self, question: list[object]) -> list[str]:
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._unsent.put_nowait(json.dumps([number, *question]).encode() + b"\n")
        try:
            answer = await asyncio.wait_for(self._waiting[number], _ANSWER_SECONDS)
        except TimeoutError:
            answer = "the store of its URL inputs did not answer"
        finally:
            del self._waiting[number]
        if not isinstance(answer, list):
            raise UnknownInputsError(str(answer))
        return list(map(str, answer))

    async def run(self, owner: str, settings: _Settings, on_end: Callable[[], object]) -> None:
        try:
            with suppress(OSError, ValueError, TypeError, KunturError):
                await self._converse(await _start(owner, settings))
        finally:
            on_end()
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_result("the process that checks URL inputs has failed")

    async def _converse(self, process: Process) -> None:
        assert process.stdout is not None
        sending = asyncio.create_task(self._send(process))
        try:
            while True:
                try:
                    line = await asyncio.wait_for(process.stdout.readline(), _IDLE_SECONDS)
                except TimeoutError:
                    if self._waiting:
                        continue
                    return
                number, answer = json.loads(line)
                if (waiting := self._waiting.get(number)) and not waiting.done():
                    waiting.set_result(answer)
        finally:
            sending.cancel()
            with suppress(ProcessLookupError):
                process.kill()

    async def _send(self, process: Process) -> None:
        assert process.stdin is not None
        while True:
            process.stdin.write(await self._unsent.get())


async def _start(owner: str, settings: _Settings) -> Process:
    identity: dict[str, Any] = {}
    if os.geteuid() == 0:
        if (account := await fetch_account(owner)) is None:
            raise KunturError(f"there is no account {owner}")
        if account.pw_uid:
            groups = await in_own_thread(partial(os.getgrouplist, owner, account.pw_gid))
            identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-m", f"{__package__}.url_helper"),
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        cwd="/",
        env=dict(settings),
        limit=2**22,
        **identity,
    )
