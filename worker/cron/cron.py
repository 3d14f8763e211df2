"""Running each script when it is due, and gathering what they have printed."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import structlog

from ...shared.classad import Attributes
from .output import OutputReader, Printed
from .running import Run
from .scripts import Script

EVERY_SLOT = 0
_MAX_CHARACTERS = 2**17  # half of what the collector takes of a machine
_MAX_ADS = 1024
_SHORTEST_GAP_SECONDS = 1

log = structlog.get_logger()


class Cron:
    def __init__(
        self,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        may_set: Callable[[str], bool],
        publish: Callable[[dict[int, Attributes]], None],
    ) -> None:
        """`publish` is given all the scripts' attributes, by slot, whenever they change."""
        self._spawn = spawn
        self._may_set = may_set
        self._publish = publish
        self._scripts: dict[str, Script] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._runs: dict[str, Run] = {}
        self._heard: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._troubles: dict[str, str] = {}
        self._ads: dict[tuple[str, str], Printed] = {}  # by script and tag

    def configure(self, scripts: dict[str, Script]) -> None:
        """A script that changed starts afresh. What it said stands until it speaks again."""
        earlier, self._scripts = self._scripts, scripts
        for key, script in earlier.items():
            if scripts.get(key) != script or script.rerun:
                self._tasks.pop(key).cancel()
            elif script.hang_up and key in self._runs:
                self._runs[key].hang_up()
        for key in scripts.keys() - self._tasks.keys():
            self._tasks[key] = self._spawn(self._keep_running(key, scripts[key]))
        self._ads = {key: ad for key, ad in self._ads.items() if key[0] in scripts}
        self._publish(self._by_slot())

    async def first_words(self, seconds: float) -> None:
        """Wait a little for each script, as a policy may be wrong without it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for key, script in list(self._scripts.items()):
                    if script.mode != "OnDemand":
                        await self._heard[key].wait()

    async def _keep_running(self, key: str, script: Script) -> None:
        while script.mode != "OnDemand":
            began = time.monotonic()
            self._note_trouble(key, await self._run(key, script))
            self._heard[key].set()
            if script.mode == "OneShot":
                return
            if script.mode == "Periodic":
                await asyncio.sleep(began + script.period - time.monotonic())
            else:
                await asyncio.sleep(max(script.period, _SHORTEST_GAP_SECONDS))

    async def _run(self, key: str, script: Script) -> str:
        is_periodic = script.mode == "Periodic"
        overdue = "it still runs after its period, and is not started again until it ends"
        alarm = asyncio.get_running_loop().call_later(
            script.period, self._note_trouble, key, overdue
        )
        if script.kill or not is_periodic:
            alarm.cancel()
        try:
            run = self._runs[key] = Run(script, OutputReader(script.prefix, self._may_set))
            async with asyncio.timeout(script.period if script.kill and is_periodic else None):
                return await run.follow(partial(self._take, key))
        except TimeoutError:
            return "it was killed, as it still ran after its period"
        except (OSError, ValueError) as error:
            return f"it cannot be run: {error}"
        finally:
            alarm.cancel()
            self._runs.pop(key, None)

    def _take(self, key: str, printed: list[Printed]) -> None:
        if not printed:
            return
        self._heard[key].set()
        earlier = self._ads
        self._ads = earlier | {(key, ad.tag): ad for ad in printed}
        if self._ads == earlier:
            return
        by_slot = self._by_slot()
        size = sum(len(name + text) for ad in by_slot.values() for name, text in ad.items())
        if size > _MAX_CHARACTERS or len(self._ads) > _MAX_ADS:
            self._ads = earlier
            self._note_trouble(key, "the machine's ad has no room for what it printed")
        else:
            self._publish(by_slot)

    def _by_slot(self) -> dict[int, Attributes]:
        by_slot: dict[int, Attributes] = {}
        for (key, _), ad in self._ads.items():
            for slot in [ad.slot] if ad.slot else self._scripts[key].slots or [EVERY_SLOT]:
                by_slot.setdefault(slot, {}).update(ad.attributes)
        return by_slot

    def _note_trouble(self, key: str, trouble: str) -> None:
        if trouble and trouble != self._troubles.get(key):
            log.warning("script_trouble", script=key, error=trouble.strip())
        self._troubles[key] = trouble
