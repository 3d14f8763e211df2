import asyncio

import pytest
from support.agents import ME, agent_process, in_event_loop, is_alive

from kuntur.shared.agent import lifecycle
from kuntur.shared.agent.client import Agents
from kuntur.shared.agent.types import Launch


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(lifecycle, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(lifecycle, "WAKE_SECONDS", 0.1)


async def with_a_job(folder):
    agent = Agents(folder).for_user(ME)
    return agent, await agent.spawn(Launch("job", ["/bin/sleep", "100"], {}, "/"))


@in_event_loop
async def test_a_stopped_agent_is_continued(folder):
    agent, pid = await with_a_job(folder)
    agent_process(folder).suspend()
    assert (await agent.stat("/")).mode
    assert is_alive(pid)


@pytest.mark.slow
@in_event_loop
async def test_an_agent_with_nothing_to_say_is_left_alone(folder, monkeypatch):
    agent, pid = await with_a_job(folder)
    monkeypatch.setattr(lifecycle, "HUNG_SECONDS", 1)
    await asyncio.sleep(2)
    assert [(job.pid, job.exit) for job in await agent.jobs()] == [(pid, None)]


@pytest.mark.slow
@pytest.mark.parametrize("daemon_restarts", [False, True])
@in_event_loop
async def test_a_hung_agent_is_replaced(folder, monkeypatch, daemon_restarts):
    agent, pid = await with_a_job(folder)
    hung = agent_process(folder)
    if daemon_restarts:
        await agent.close()
    monkeypatch.setattr(lifecycle.AgentWatchdog, "continue_if_stopped", lambda _: False)
    monkeypatch.setattr(lifecycle, "HUNG_SECONDS", 1)
    hung.suspend()
    assert (await agent.wait("job")).lost
    assert not is_alive(hung.pid) and not is_alive(pid)
