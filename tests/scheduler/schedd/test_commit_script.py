"""The script that stores the schedd's batches, in a real Redis."""

from importlib.resources import files

import redis

from kuntur.shared.local.packing import pack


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
