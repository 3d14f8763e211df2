"""When a standard universe job is saved: at intervals, and when it is asked to leave."""

import asyncio

from ..checkpoints.checkpoints import Checkpoints
from ..checkpoints.images import Images, interval_seconds
from .controls import Controls


async def keep_saving(controls: Controls, checkpoints: Checkpoints, *, is_adopted: bool) -> None:
    """Run beside the job. The checkpoint of an eviction is left packed, to be sent afterwards."""
    images = Images(checkpoints, controls.key)
    if is_adopted:
        with controls.held_still():  # the last startd may have died while it had the job stopped
            await checkpoints.workshop.settle()
    while not controls.is_stopping:
        await controls.routine.run(_wait(interval_seconds(controls.job, controls.slot)))
        if controls.is_stopping or controls.phase == "suspended":
            continue
        if await _save(controls, checkpoints, images):
            return
        if not controls.is_stopping:
            await controls.routine.run(checkpoints.deliver())
    if not (controls.may_save and await _save(controls, checkpoints, images)):
        controls.send_kill_signal()


async def _save(controls: Controls, checkpoints: Checkpoints, images: Images) -> bool:
    """Says whether that was the end of the job's run."""
    with controls.held_still(), checkpoints.noting_failure():
        if await images.take() and controls.may_save:
            controls.agent.kill(controls.key)  # before it does anything that it would do again
            return True
    return False


async def _wait(seconds: int | None) -> None:
    await (asyncio.Event().wait() if seconds is None else asyncio.sleep(seconds))
