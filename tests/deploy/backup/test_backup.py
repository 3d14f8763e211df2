import asyncio
import io
import os
import random
import shutil
import stat
import tarfile

import pytest
import redis
from support.pool import Pool
from support.submit_hosts import SubmitHost
from support.waiting import wait_until

from kuntur.deploy.backup import archive, operations, snapshot
from kuntur.deploy.backup.operations import standalone_redis
from kuntur.deploy.backup.snapshot import RedisValue, fields, replace_queue, with_queue_counters
from kuntur.deploy.brokers.programs import find_programs
from kuntur.scheduler.schedd.history import HistoryFile, copy_history
from kuntur.scheduler.schedd.jobs import Job, QueuedCluster
from kuntur.scheduler.schedd.storage.journal import BatchWriter, ReplayLog
from kuntur.scheduler.schedd.storage.layout import take_over
from kuntur.shared.brokers.credentials import Credentials
from kuntur.shared.brokers.keys import QueueKeys
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.classad import ClassAd
from kuntur.shared.client import Selection
from kuntur.shared.errors import KunturError
from kuntur.shared.ipc.packing import pack
from kuntur.shared.job.ids import JobId

WHEN_TOLD = """#!/bin/sh
while [ ! -e "$1" ]; do sleep 0.1; done
echo "$TOKEN"
"""


def test_a_running_pool_moves_to_a_new_one(reconfigurable_pool, tmp_path):
    old, saved = reconfigurable_pool, tmp_path / "saved.tgz"
    new = Pool(tmp_path / "new", workers=2)  # the same names, so none is waited for
    (tmp_path / "job").write_text(WHEN_TOLD)
    (tmp_path / "job").chmod(0o755)
    job = 'executable = job\noutput = out$(Process)\nlog = log\nenvironment = "TOKEN=t$(Process)"\n'
    go = tmp_path / "go"
    cluster = old.submit(
        f"{job}arguments = /\nqueue\narguments = {go}\nqueue\nhold = true\nqueue\n", tmp_path
    )
    states = ("condor_q", cluster, "-af", "JobStatus")
    wait_until(lambda: old.run(*states).stdout == "2\n5\n", "one job to end and one to run")
    (tmp_path / "in").write_text("spooled")
    text = (
        "executable = /bin/cat\ninput = in\noutput = copy\ncopy_to_spool = true\nhold = true\nqueue"
    )
    spooled = old.submit(text, tmp_path)
    (tmp_path / "in").unlink()
    old.run("kuntur", "backup", saved)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert "kuntur down" in old.run("kuntur", "restore", saved, "--force", check=False).stderr
    later = old.submit("executable = /bin/true\nqueue\n", tmp_path)
    old.reset()

    new.run("kuntur", "restore", saved)
    go.touch()
    with new:
        new.run("condor_release", f"{cluster}.2", spooled)
        wait_until(lambda: not new.run("condor_q", spooled, "-af", "ProcId").stdout, "its end")
        assert (tmp_path / "copy").read_text() == "spooled"
        wait_until(lambda: not new.run(*states).stdout, "the restored jobs to end")
        past = new.run("condor_history", cluster, "-af", "ProcId", "ExitCode", "NumJobStarts")
        assert sorted(past.stdout.splitlines()) == ["0 0 1", "1 0 2", "2 0 1"]
        assert [(tmp_path / f"out{n}").read_text() for n in range(3)] == ["t0\n", "t1\n", "t2\n"]
        assert (tmp_path / "log").read_text().count("Job submitted") == 3
        assert new.submit("executable = /bin/true\nhold = true\nqueue\n", tmp_path) > later
    assert "Saved 1 job(s) in the queue" in new.run("kuntur", "backup", saved).stdout


def test_spooled_files_are_saved_though_their_jobs_leave_meanwhile(tmp_path, monkeypatch):
    (store := tmp_path / "spool/spooled/ann").mkdir(parents=True)
    (store / "early").write_text("1")

    def read_queue(_):
        (store / "early").unlink()
        (store / "late").write_text("2")
        return {}

    monkeypatch.setattr(operations, "_read_queue", read_queue)
    monkeypatch.setattr(operations, "_read_negotiator", lambda _: shutil.rmtree(store) or {})
    host = operations.BackupHost(tmp_path / "spool", Credentials("s", "", "", ""), None, "")
    operations.back_up(host, tmp_path / "saved")
    (restored := tmp_path / "restored").mkdir()
    archive.unpack(tmp_path / "saved", restored)
    assert sorted(os.listdir(restored / "spool/spooled/ann")) == ["early", "late"]


@pytest.fixture
def admin(brokers):
    brokers.clear_redis()
    with redis.Redis.from_url(brokers.admin.collector, decode_responses=True) as client:
        yield client
    brokers.clear_redis()


def test_a_shared_pools_host_works_from_its_credentials(brokers, admin, tmp_path):
    host, saved = SubmitHost(tmp_path, brokers, "s1", is_manager=True), tmp_path / "saved.tgz"
    kept = host.home / "spool" / "kept" / "file"
    admin.set("negotiator:epoch", 7)
    admin.hset("negotiator:test:hash", "ann", "0.5")
    admin.zadd("negotiator:test:scores", {"ann": 1.5, "bob": 2})
    admin.set("negotiator:test:fleeting", "x", ex=600)
    admin.set("queue:s2:other", "before")
    with host:
        host.submit("executable = /bin/true\nqueue 2\n", tmp_path)
        kept.parent.mkdir()
        kept.write_text("before")
        host.run("kuntur", "backup", saved)
        assert "is running" in host.run("kuntur", "restore", saved, check=False).stderr
        host.run("condor_rm", "1")
        host.submit("executable = /bin/true\nqueue\n", tmp_path)
    kept.write_text("after")
    admin.delete("negotiator:test:hash", "negotiator:test:scores", "negotiator:test:fleeting")
    admin.set("queue:s2:other", "after")

    assert "add --force" in host.run("kuntur", "restore", saved, check=False).stderr
    (tmp_path / "cut.tgz").write_bytes(saved.read_bytes()[:-20])
    assert "damaged" in host.run("kuntur", "restore", "cut.tgz", "--force", check=False).stderr
    assert admin.exists("queue:s1:job:2.0") and kept.read_text() == "after"

    host.run("kuntur", "restore", saved, "--force")
    assert kept.read_text() == "before"
    assert admin.hgetall("negotiator:test:hash") == {"ann": "0.5"}
    assert admin.zscore("negotiator:test:scores", "ann") == 1.5
    assert int(admin.get("negotiator:epoch")) > 7
    assert admin.mget("negotiator:test:fleeting", "queue:s2:other") == [None, "after"]
    with host, host.client() as schedd:
        assert [job.integer("ClusterId") for job in schedd.query()] == [1, 1]
        assert not list(schedd.history())
        assert '"level": "error"' not in host.log("schedd")


@pytest.mark.brokers
def test_a_stopped_managers_redis_is_opened_as_its_own_user(needs_root, tmp_path):
    os.chown(tmp_path, 65534, 65534)
    server = find_programs("auto", False, print).redis.server
    with standalone_redis(server, tmp_path) as url, redis.Redis.from_url(url) as client:
        client.set("key", "value")
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {65534}


def test_a_queue_that_changes_while_it_is_read_is_saved_as_of_one_commit(
    brokers, admin, tmp_path, monkeypatch
):
    monkeypatch.setattr(snapshot, "_PAGE", 10)
    keys, dice, model, states = QueueKeys("s1"), random.Random(1), {}, {}

    async def commit(batches):
        commands = [["XADD", keys.events, "*", "text", "caf\udce9"]]
        for _ in range(20):
            key = keys.job(1, dice.randrange(200)) if dice.random() < 0.5 else keys.mail
            field, value = str(dice.randrange(60)), f"{dice.random()}\udce9"
            if dice.random() < 0.8:
                commands.append(["HSET", key, field, value])
                model[key, field] = value
            elif key == keys.mail:
                commands.append(["HDEL", key, field])
                model.pop((key, field), None)
            else:
                commands.append(["DEL", key])
                for gone in [each for each in model if each[0] == key]:
                    del model[gone]
        states[f"1.{batches.position[1] + 1}"] = dict(model)
        await batches.store(pack(commands))

    def check(saved):
        batch = fields(saved, keys.meta)["batch"]
        hashes = saved.keys() - {keys.meta, keys.events}
        assert {(k, f): v for k in hashes for f, v in fields(saved, k).items()} == states[batch]
        assert len(saved[keys.events].content) == int(batch.partition(".")[2])

    async def main():
        async with connect_redis(brokers.schedd("s1").queue) as client:
            await take_over(client, keys, above=0)
            batches = BatchWriter(client, keys, 1, ReplayLog(tmp_path, "s1"), (0, 0))
            for _ in range(30):
                await commit(batches)
            reading = asyncio.create_task(snapshot.read_queue(client, "s1"))
            while not reading.done():
                await commit(batches)
            check(saved := reading.result())
            assert fields(saved, keys.meta)["batch"] != "1.30"

            present = await snapshot.read_queue(client, "s1")
            with pytest.raises(redis.ResponseError):
                await replace_queue(client, "s1", present, saved | {"denied": saved[keys.meta]})
            with pytest.raises(KunturError, match="interrupted"):
                await take_over(client, keys, above=0)
            await replace_queue(client, "s1", present, saved)
            check(await snapshot.read_queue(client, "s1"))
            await take_over(client, keys, above=0)

    asyncio.run(main())


def meta(**counts):
    return {
        "queue:s:meta": RedisValue("hash", [str(each) for pair in counts.items() for each in pair])
    }


def test_counters_pass_what_was_used_since_even_after_an_earlier_restore():
    saved = meta(epoch=3, last_cluster=10, last_attempt=500)

    def restored(present, age):
        records = with_queue_counters(saved, present, "s", age)
        return {name: int(text) for name, text in fields(records, "queue:s:meta").items()}

    first, an_hour_later = restored({}, -60), restored({}, 3600)
    assert first["epoch"] > 3 and first["last_cluster"] > 10 and first["last_attempt"] > 500
    assert an_hour_later["last_attempt"] > first["last_attempt"] + 3600 * 1000
    assert restored(meta(last_cluster=10**6), 0)["last_cluster"] == 10**6
    assert restored({}, 100 * 365 * 86400)["last_cluster"] < 2**31


def test_a_job_that_ends_during_the_backup_is_only_in_the_queue(tmp_path):
    ids = [JobId(1, 0), JobId(1, 1), JobId(2, 0)]
    HistoryFile(tmp_path / "live").add([Job(QueuedCluster(c, ClassAd()), p, {}) for c, p in ids])
    copy_history(tmp_path / "live", tmp_path / "copy", queued=[JobId(1, 1)], last_cluster=1)
    page = HistoryFile(tmp_path / "copy").page(Selection(), None, 10, forwards=True)
    assert [job.id for _, job in page] == [JobId(1, 0)]


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ({"notes.txt": b""}, "it holds 'notes.txt'"),
        ({"spool/../outside": b""}, "it holds"),
        ({"redis.jsonl": b""}, "it lacks"),
        ({"manifest.json": b"[]", "redis.jsonl": b""}, "not a backup"),
        (
            {
                "manifest.json": b'{"format": 99, "schedd": "s", "time": 0, "release": "9.0"}',
                "redis.jsonl": b"",
            },
            "written by Kuntur 9.0",
        ),
    ],
)
def test_other_archives_are_refused(tmp_path, members, complaint):
    with tarfile.open(tmp_path / "file", "w:gz") as file:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            file.addfile(member, io.BytesIO(content))
    with pytest.raises(snapshot.BackupError, match=complaint):
        archive.unpack(tmp_path / "file", tmp_path)
