import asyncio
import contextlib

from kuntur.shared.daemon.runtime import end_tasks


def test_a_task_that_misses_its_cancellation_is_still_ended():
    async def duty():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(duty())
        await asyncio.sleep(0)
        await end_tasks([task])
        return task

    assert asyncio.run(main()).cancelled()
