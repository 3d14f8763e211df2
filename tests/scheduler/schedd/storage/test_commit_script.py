"""The script that stores the schedd's batches, in a real Redis."""

import asyncio
from importlib.resources import files

import pytest
import redis

from kuntur.scheduler.schedd.jobs import Job, QueuedCluster
from kuntur.scheduler.schedd.storage.journal import BatchWriter, ReplayLog, replay_lost
from kuntur.scheduler.schedd.storage.layout import RedisLayout, take_over
from kuntur.shared.brokers.keys import QueueKeys
from kuntur.shared.brokers.redis_link import RedisRefusedError, connect_redis, persistently
from kuntur.shared.classad import ClassAd
from kuntur.shared.ipc.packing import pack


def test_a_batch_is_applied_once_however_late_its_repeat_comes(brokers):
    meta, applied = "queue:s1:test-meta", "queue:s1:test-applied"
    with redis.Redis.from_url(brokers.admin.collector, decode_responses=True) as client:
        text = (files("kuntur.scheduler.schedd.storage") / "commit.lua").read_text()
        script = client.register_script(text)

        def commit(epoch, batch):
            commands = pack([["RPUSH", applied, f"{epoch}.{batch}"]])
            return script([meta], [epoch, batch, commands, 1])

        client.hset(meta, mapping={"epoch": 1, "batch": "1.8"})
        for batch in (9, 9, 10, 9):
            commit(1, batch)
        assert commit(1, 12) == 10
        client.hset(meta, "epoch", 2)
        assert commit(1, 11) is None
        commit(2, 1)
        assert client.lrange(applied, 0, -1) == ["1.9", "1.10", "2.1"]
        client.delete(meta, applied)


def test_a_batch_that_fails_half_way_is_finished_once_by_the_next_schedd(brokers, tmp_path):
    keys = QueueKeys("half-way")
    before, blocked, after = (f"{keys.meta}-{name}" for name in ("before", "blocked", "after"))
    event = ["XADD", keys.events, "*", "text", "caf\udce9"]
    commands = [["RPUSH", before, "1"], event, ["RPUSH", blocked, "1"], event]
    commands.append(["RPUSH", after, "1"])

    async def main(client):
        await client.set(blocked, "of the wrong type")
        batches = await new_batches(client, keys, tmp_path)
        for _ in range(2):
            with pytest.raises(RedisRefusedError, match=f"RPUSH {blocked}.*WRONGTYPE"):
                await batches.store(pack(commands))
        with pytest.raises(RedisRefusedError, match="WRONGTYPE"):
            await take_over(client, keys, above=0)

        await client.delete(blocked)
        takeover = await take_over(client, keys, above=0)
        assert [await client.llen(key) for key in (before, blocked, after)] == [1, 1, 1]
        entries = await client.xrange(keys.events)
        assert [fields for _, fields in entries] == [{"text": "caf\udce9"}] * 2
        assert takeover.last_event == entries[-1][0]
        assert not await client.hexists(keys.meta, "unfinished")
        await client.delete(keys.meta, keys.events, before, blocked, after)

    run_with_redis(brokers, main)


def test_a_job_with_more_attributes_than_lua_can_unpack_is_stored(brokers, tmp_path):
    keys = QueueKeys("many")
    attributes = {f"A{number}": "1" for number in range(9000)}
    job = Job(QueuedCluster(1, ClassAd()), 0, attributes)

    async def main(client):
        batches = await new_batches(client, keys, tmp_path)
        await batches.store(pack(list(RedisLayout(keys).save_job(job, attributes))))
        assert await client.hgetall(keys.job(1, 0)) == attributes
        await client.delete(keys.meta, keys.job(1, 0))

    run_with_redis(brokers, main)


@pytest.mark.parametrize(
    ("reply", "is_repeated"),
    [
        *((f"{code} for now", True) for code in ("BUSY", "MISCONF", "NOREPLICAS", "READONLY")),
        *((f"{code} for now", True) for code in ("OOM", "LOADING", "MASTERDOWN")),
        *((f"{code} for good", False) for code in ("ERR", "WRONGTYPE", "NOPERM")),
    ],
)
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_only_an_outage_is_waited_out(brokers, reply, is_repeated, in_pipeline):
    scripts = ["return redis.error_reply(ARGV[1])", "return 'done'"]

    async def main(client):
        async def call():
            if in_pipeline:
                return (await client.pipeline().eval(scripts.pop(0), 0, reply).execute())[0]
            return await client.eval(scripts.pop(0), 0, reply)

        if is_repeated:
            assert await persistently(call) == "done"
        else:
            with pytest.raises(RedisRefusedError, match="for good"):
                await persistently(call)

    run_with_redis(brokers, main)


def test_commits_that_redis_has_lost_are_stored_again_across_schedds(brokers, tmp_path):
    keys = QueueKeys("replayed")
    state = (keys.meta, keys.events)

    async def main(client):
        async def commit(batches):
            await batches.store(pack([["XADD", keys.events, "*", "at", str(batches.position)]]))

        first = await new_batches(client, keys, tmp_path)
        await commit(first)
        early = [await client.dump(key) for key in state]
        await commit(first)
        with next(tmp_path.glob("*.new")).open("ab") as file:
            file.write(bytes(100))
        second = await new_batches(client, keys, tmp_path)
        await commit(second)
        events = await client.xrange(keys.events)
        for key, dump in zip(state, early, strict=True):
            await client.restore(key, 0, dump, replace=True)

        third = await new_batches(client, keys, tmp_path)
        assert await client.xrange(keys.events) == events
        assert third.position > second.position
        await client.delete(*state)

    run_with_redis(brokers, main)


async def new_batches(client, keys, spool):
    replay_log = ReplayLog(spool, keys.name)
    replay_log.limit = 2**20
    await replay_lost(client, keys, replay_log)
    takeover = await take_over(client, keys, above=0)
    return BatchWriter(client, keys, takeover.epoch, replay_log, takeover.position)


def run_with_redis(brokers, main):
    async def connected():
        async with connect_redis(brokers.admin.collector) as client:
            await main(client)

    asyncio.run(connected())
