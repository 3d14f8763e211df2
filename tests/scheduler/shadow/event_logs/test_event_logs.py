import asyncio
import contextlib
import os
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs
from support.agents import ME, agent_process, in_event_loop
from support.waiting import eventually

from kuntur.scheduler.event_stream import LogFile, StreamEntry
from kuntur.scheduler.shadow.event_logs import store, writer
from kuntur.scheduler.shadow.event_logs.pending import EntryId, LogProgress, PendingEvents
from kuntur.scheduler.spooled.users import SpoolArea
from kuntur.shared.agent.client import Agent, Agents
from kuntur.shared.agent.lifecycle import stop_all
from kuntur.shared.brokers.keys import QueueKeys
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.eventlog.render import STYLES, render

KEYS = QueueKeys("s1")
NOW = time.time()


def entry(*paths, kind=EventType.SUBMIT, cluster=1, proc=0, jobs=1, style="text"):
    logs = tuple(LogFile(str(path), style) for path in paths)
    return StreamEntry(Event(kind, cluster, proc, NOW, {}), ME, logs, jobs)


def text(*entries):
    return b"".join(render(one, each.logs[0].style) for each in entries for one in each.events())


class Scene:
    def __init__(self, url, folder):
        self.url = url
        self.folder = folder
        self.logged = []
        self.stuck = []

    async def __aenter__(self):
        self.redis = connect_redis(self.url)
        self.agents = Agents(self.folder)
        await self.redis.delete(KEYS.events, KEYS.logs, KEYS.flushed_logs)
        return self

    async def __aexit__(self, *_):
        await self.agents.close()
        await self.redis.aclose()

    async def add(self, *entries, at="*"):
        pipeline = self.redis.pipeline()
        for each in entries:
            pipeline.xadd(KEYS.events, each.to_fields(), at)
        return (await pipeline.execute())[-1]

    async def until_logged(self, entry_id="0-0"):
        await eventually(lambda: self.logged and self.logged[-1] >= EntryId.parse(entry_id))

    async def write(self, *entries):
        await self.until_logged(await self.add(*entries))

    @contextlib.asynccontextmanager
    async def shadow(self):
        self.logged = []

        def note(entry_id):
            self.logged.append(EntryId.parse(entry_id))

        writing = writer.write_event_logs(
            self.redis,
            KEYS,
            self.agents,
            SpoolArea(Path("/nowhere")),
            note,
            self.stuck.append,
            bool,
        )
        task = asyncio.create_task(writing)
        try:
            await self.until_logged()
            yield
        finally:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
        assert self.logged == sorted(set(self.logged))


@pytest.fixture(scope="module")
def scene(brokers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    yield Scene(brokers.schedd("s1").queue, folder)
    stop_all(folder)
    brokers.clear_redis()


@in_event_loop
async def test_events_are_in_their_logs_when_they_are_reported(scene, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    large, both = entry(one, jobs=5000), entry(one, two, two, cluster=2)
    async with scene, scene.shadow():
        await scene.redis.xadd(KEYS.events, {"not": "an event"})
        await scene.write(large, both, entry())
        assert (one.read_bytes(), two.read_bytes()) == (text(large, both), text(both))


@in_event_loop
async def test_a_deleted_log_starts_afresh_and_old_events_stay_out(scene, tmp_path):
    path = tmp_path / "log"
    async with scene:
        for cluster in (1, 3):
            async with scene.shadow():
                for each in (entry(path, cluster=cluster), entry(path, cluster=cluster + 1)):
                    await scene.write(each)
                    assert path.read_bytes() == text(each)
                    path.unlink()


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    kinds=st.lists(st.sampled_from([EventType.JOB_HELD, EventType.JOB_RELEASED]), min_size=1),
    style=st.sampled_from(STYLES),
    data=st.data(),
)
def test_a_kill_at_any_byte_leaves_each_event_once(scene, tmp_path_factory, kinds, style, data):
    """Many of the events read exactly alike, and the checkpoint may lie between two of them."""
    path, few = tmp_path_factory.mktemp("killed") / "log", st.integers(1, 3)
    entries = [
        entry(path, kind=kind, proc=data.draw(few), jobs=data.draw(few), style=style)
        for kind in kinds
    ]
    saved = data.draw(st.integers(0, len(entries)))
    written = data.draw(st.integers(len(text(*entries[:saved])), len(text(*entries))))
    foreign = text(entry(path, cluster=99, style=style))
    path.write_bytes(foreign + text(*entries)[:written])

    async def recover():
        async with scene:
            ids = ["0-0"] + [await scene.add(each) for each in entries]
            await scene.redis.hset(KEYS.logs, "cursor", ids[saved])
            async with scene.shadow():
                await scene.until_logged(ids[-1])

    asyncio.run(recover())
    assert path.read_bytes() == foreign + text(*entries)


@in_event_loop
async def test_recovery_sees_past_its_window_and_other_writers(scene, tmp_path):
    path = tmp_path / "log"
    large, foreign, last = entry(path, jobs=20000), entry(path, cluster=9), entry(path, cluster=2)
    path.write_bytes(text(large, foreign))
    async with scene:
        newest = await scene.add(large, last)
        async with scene.shadow():
            await scene.until_logged(newest)
    assert path.read_bytes() == text(large, foreign, last)


@in_event_loop
async def test_a_stuck_log_delays_no_other_and_catches_up_after_a_restart(scene, tmp_path):
    stuck, fine = tmp_path / "stuck", tmp_path / "fine"
    stuck.symlink_to("/dev/full")
    entries = [entry(stuck, fine, cluster=cluster) for cluster in range(1200)]
    async with scene:
        async with scene.shadow():
            await scene.write(*entries[:600])
            assert fine.read_bytes() == text(*entries[:600])
        fine.unlink()
        async with scene.shadow():
            await scene.write(*entries[600:])
            stuck.unlink()
            await eventually(lambda: stuck.exists() and stuck.read_bytes() == text(*entries))
        assert fine.read_bytes() == text(*entries[600:])


@in_event_loop
async def test_a_log_that_hangs_delays_no_other(scene, tmp_path, monkeypatch):
    hung, fine = tmp_path / "hung", tmp_path / "fine"
    released, append = asyncio.Event(), Agent.append

    async def hanging_append(agent, path, *rest):
        if path == str(hung):
            await released.wait()
        await append(agent, path, *rest)

    monkeypatch.setattr(Agent, "append", hanging_append)
    monkeypatch.setattr(writer, "STALL_SECONDS", 0.3)
    entries = [entry(hung, fine, cluster=cluster) for cluster in range(3000)]
    async with scene, scene.shadow():
        await scene.write(*entries)
        await eventually(lambda: fine.exists() and fine.read_bytes() == text(*entries))
        released.set()
        await eventually(lambda: hung.exists() and hung.read_bytes() == text(*entries))


@in_event_loop
async def test_the_death_of_the_agent_loses_and_repeats_nothing(scene, tmp_path):
    path = tmp_path / "log"
    large = entry(path, jobs=30000)
    async with scene, scene.shadow():
        await scene.add(large)
        await eventually(path.exists)
        agent_process(scene.folder).kill()
        expected = text(large)
        await eventually(lambda: path.read_bytes() == expected)


@in_event_loop
async def test_a_log_without_a_folder_is_given_up(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FOLDERLESS_SECONDS", 0.1)
    with capture_logs() as said:
        async with scene:
            async with scene.shadow():
                await scene.write(entry(tmp_path / "gone/log"))
                await eventually(lambda: "event_log_given_up" in [each["event"] for each in said])
            assert await scene.redis.hkeys(KEYS.logs) == ["cursor"]


@in_event_loop
async def test_many_logs_hold_no_descriptors(scene, tmp_path):
    entries = [entry(tmp_path / str(cluster), cluster=cluster) for cluster in range(3000)]
    async with scene, scene.shadow():
        await scene.write(*entries)
        assert len(os.listdir(tmp_path)) == len(entries)
        assert agent_process(scene.folder).num_fds() < 50


@in_event_loop
async def test_the_stream_keeps_only_what_stuck_logs_lack(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "KEPT_FOR_FOLLOWERS", 500)
    monkeypatch.setattr(store, "FLUSH_SECONDS", 0)
    monkeypatch.setattr(writer, "SAVE_SECONDS", 0.1)
    monkeypatch.setattr(writer, "MAX_STUCK_ENTRIES", 100)
    late = [entry(tmp_path / "late/log", cluster=cluster) for cluster in (1, 2)]

    async def until_length_is_below(length):
        while await scene.redis.xlen(KEYS.events) >= length:  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    async with scene:
        await scene.add(*[entry()] * 1500, at="1-*")
        await scene.add(late[0], *[entry()] * 3000, late[1], *[entry()] * 3000, at="100000-*")
        await scene.add(*[entry(tmp_path / "flooded/log")] * 101, at="100001-*")
        await scene.add(entry())
        async with scene.shadow():
            await until_length_is_below(1502)
            assert await scene.redis.xlen(KEYS.events) >= 500
        for name in ("late", "flooded"):
            (tmp_path / name).mkdir()
        async with scene.shadow():
            await scene.write(entry())
    assert (tmp_path / "late/log").read_bytes() == text(*late)
    assert not (tmp_path / "flooded/log").exists()


@pytest.mark.parametrize(("kept", "zeros"), [(0, 0), (100, 0), (100, 100_000)])
@in_event_loop
async def test_what_a_power_cut_takes_from_a_log_is_written_again(
    scene, tmp_path, monkeypatch, kept, zeros
):
    entries = [entry(tmp_path / "log", cluster=number) for number in range(1, 5)]
    async with scene:
        async with scene.shadow():
            await scene.write(*entries)
        (tmp_path / "log").write_bytes(text(*entries)[:kept] + bytes(zeros))
        monkeypatch.setattr(store, "boot_id", lambda: "the next boot")
        async with scene.shadow():
            await scene.write(entry())
    assert (tmp_path / "log").read_bytes() == text(*entries)


@in_event_loop
async def test_entries_of_many_jobs_are_taken_in_with_pauses():
    pending = PendingEvents(LogProgress(EntryId(), {}), EntryId())
    held = entry("/log", kind=EventType.JOB_HELD, jobs=1000)
    taking = asyncio.create_task(writer._take_in(pending, [(EntryId(n), held) for n in (1, 2)]))
    await asyncio.sleep(0)
    assert pending.cursor == EntryId(1)
    await taking
    [log] = pending.logs.values()
    assert [list(item.duplicates) for item in log.items] == [[], [1] * 1000]
