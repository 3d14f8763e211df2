"""With a real agent."""

import asyncio
import os
from itertools import count

import pytest
from support.agents import ME, in_event_loop
from support.waiting import eventually

from kuntur.shared.agent.client import Agents
from kuntur.shared.agent.lifecycle import stop_all
from kuntur.shared.agent.types import Launch
from kuntur.worker import sandbox


class Stream:
    """Jobs that follow one another closely."""

    def __init__(self, folder, run):
        self.agent = Agents(run).for_user(ME)
        self.spares = sandbox.SpareSandboxes(
            lambda work: self._tasks.append(asyncio.create_task(work))
        )
        self._tasks = []
        self._names = (f"{folder}/dir_{number}" for number in count())

    async def run(self, script, ad=b"ad\n"):
        """Says whether the job had the folder of an earlier one."""
        scratch = next(self._names)
        self.spares.provide(self.agent, scratch)
        is_spare = os.path.exists(scratch)  # noqa: ASYNC240
        files = [(".job.ad", ad), (".machine.ad", b"")]
        argv = ["/bin/sh", "-c", script]
        launch = Launch(
            scratch, argv, {"PATH": os.defpath}, scratch, folders=[scratch], files=files
        )
        assert (await self.agent.wait((await self.agent.run(launch)).ending)).code == 0
        await self.spares.take_back(self.agent, scratch)
        return is_spare


@pytest.fixture
def stream(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "_BURST_JOBS", 1)
    monkeypatch.setattr(sandbox, "_BURST_SECONDS", 600)
    (tmp_path / "execute").mkdir()
    yield Stream(tmp_path / "execute", tmp_path / "run")
    stop_all(tmp_path / "run")


@in_event_loop
async def test_a_cleared_folder_serves_the_next_job_and_goes_when_none_comes(stream, tmp_path):
    await stream.run("echo secret >left", ad=b"a longer one\n")
    assert await stream.run('[ "$(cat .job.ad)" = ad ] && [ ! -e left ]')
    await eventually(lambda: not os.listdir(tmp_path / "execute"))
    await stream.agent.close()


@in_event_loop
async def test_a_folder_that_its_job_has_changed_is_removed(stream, tmp_path):
    for script in (
        "mkdir left",
        "touch $(seq 17)",
        "truncate -s 2M large",
        "chmod 755 .",
        "chmod 600 .job.ad",
        "rm .machine.ad",
        "ln .job.ad ../../kept",
        "ln -sf ../../kept .job.ad",
    ):
        assert not await stream.run(script)
        assert not os.listdir(tmp_path / "execute"), script
    await stream.agent.close()


def test_a_long_name_gets_a_short_folder_of_its_own():
    names = ["vm", "worker1.node17.physics.example.org", "worker1.node18.physics.example.org"]
    folders = [sandbox.folder_name(name) for name in names]
    assert folders[0] == "vm"
    assert len(set(folders)) == 3
    assert max(map(len, folders)) <= 13
