import asyncio

from support.agents import in_event_loop

from kuntur.shared.transfer.concurrency import Batcher


@in_event_loop
async def test_what_comes_together_is_done_together_and_a_stuck_group_stops_no_other():
    groups, unstuck = [], asyncio.Event()

    async def negate(key, items):
        groups.append((key, items))
        if 0 in items:
            await unstuck.wait()
        return [-item for item in items]

    batcher = Batcher(negate, limit=3)
    stuck = asyncio.create_task(batcher.add("a", [0]))
    await asyncio.wait([stuck], timeout=0.01)
    asked = [("a", [1, 2]), ("b", [3]), ("a", [4]), ("a", [5]), ("a", [])]
    results = await asyncio.gather(*(batcher.add(*each) for each in asked))
    assert results == [[-1, -2], [-3], [-4], [-5], []]
    assert groups == [("a", [0]), ("a", [1, 2, 4]), ("b", [3]), ("a", [5])]
    unstuck.set()
    assert await stuck == [0]
