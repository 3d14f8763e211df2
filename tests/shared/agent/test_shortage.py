"""An agent that runs out of descriptors keeps its jobs, and work on files waits for it."""

import asyncio
import contextlib
import errno
import os
import resource

import pytest
from support.agents import ME, agent_process, in_event_loop

from kuntur.shared.agent.client import Agents
from kuntur.shared.agent.types import Launch
from kuntur.shared.transfer.user_files import FileOperation, UserFiles


@contextlib.contextmanager
def starved(process):
    limits = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    yield
    process.rlimit(resource.RLIMIT_NOFILE, limits)


@in_event_loop
async def test_its_jobs_run_on(folder, tmp_path):
    agent = Agents(folder).for_user(ME)
    script = "until [ -e go ]; do sleep 0.05; done; exit 7"
    await agent.spawn(Launch("job", ["/bin/sh", "-c", script], {"PATH": os.defpath}, str(tmp_path)))
    with starved(agent_process(folder)):
        assert "job" in await agent.usage(["job"])
        (tmp_path / "go").touch()
    assert (await agent.wait("job")).code == 7


@in_event_loop
async def test_a_job_whose_descriptors_are_dropped_fails_alone(folder, tmp_path):
    agent = Agents(folder).for_user(ME)
    await agent.jobs()
    with (tmp_path / "tasks").open("wb") as tasks:
        launch = Launch("job", ["/bin/true"], {}, str(tmp_path), cgroups=[tasks.fileno()] * 2)
        with starved(agent_process(folder)):
            calls = agent.spawn(launch), agent.stat(tmp_path)
            refusal, info = await asyncio.gather(*calls, return_exceptions=True)
        assert (refusal.errno, info.kind) == (errno.EMFILE, "folder")
        await agent.spawn(launch)
    assert (tmp_path / "tasks").read_text() == "00"


@in_event_loop
async def test_a_file_is_read_once_the_shortage_is_over(folder, tmp_path):
    agent = Agents(folder).for_user(ME)
    await agent.write_file(tmp_path / "file", b"text")
    with starved(agent_process(folder)):
        with pytest.raises(OSError, match="Too many open files"):
            await agent.open(tmp_path / "file")
        use = FileOperation(str(tmp_path / "file"), lambda descriptor: os.read(descriptor, 9))
        reading = asyncio.create_task(UserFiles(agent).use(use))
        await asyncio.wait([reading], timeout=0.3)
        assert not reading.done()
    assert await reading == b"text"
