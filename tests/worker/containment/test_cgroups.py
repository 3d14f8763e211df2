"""With this host's own cgroups, and a real agent."""

import asyncio
import contextlib
import re
from pathlib import Path

import pytest
from support.agents import ME, agent_process, in_event_loop

from kuntur.shared.agent.client import Agents
from kuntur.shared.agent.lifecycle import stop_all
from kuntur.shared.agent.types import Launch, SpawnError
from kuntur.worker.containment.cgroups import CgroupLimits, CgroupPool, CgroupV1, find_hierarchy

LIMITS = CgroupLimits(memory_kib=64 * 1024, cpus=2, caps_cpus=True, threads=50)


@pytest.fixture
def cgroups(tmp_path):
    found = find_hierarchy(*(Path("/proc/self", n).read_text() for n in ("cgroup", "mountinfo")))
    if not isinstance(found, CgroupV1):  # nothing that CI could install
        pytest.skip("needs version 1 cgroups that it may write to")
    base = f"kuntur.test.{tmp_path.parent.name}"
    made = CgroupPool(found, base, cpus=2)
    yield made
    stop_all(tmp_path)
    made.close()
    assert not any(folder.exists() for folder in found.folders(base))


@in_event_loop
async def test_a_job_starts_inside_and_its_agent_stays_out(cgroups, tmp_path):
    agent, name = Agents(tmp_path).for_user(ME), cgroups.take(LIMITS)
    launch = Launch("job", ["/bin/cat", "/proc/self/cgroup"], {}, str(tmp_path), stdout="seen")
    await agent.spawn(launch._replace(cgroups=cgroups.member_descriptors(name)))
    await agent.wait("job")
    folders = cgroups.hierarchy.folders(name)
    assert (tmp_path / "seen").read_text().count(name) == len(folders)
    threads = Path(f"/proc/{agent_process(tmp_path).pid}/task").glob("*/cgroup")  # noqa: ASYNC240
    assert not any(name in thread.read_text() for thread in threads)
    cpu = cgroups.hierarchy.tops["cpu"] / name
    assert [int((cpu / f).read_text()) for f in ("cpu.shares", "cpu.cfs_quota_us")] == [
        2048,
        200000,
    ]
    await agent.close()


@in_event_loop
async def test_jobs_that_start_together_each_get_their_own(cgroups, tmp_path):
    agent = Agents(tmp_path).for_user(ME)
    names = [cgroups.take(LIMITS) if number % 5 else "" for number in range(40)]

    async def memberships(number, name):
        program = "/bin/cat" if number % 7 else "/missing"
        launch = Launch(str(number), [program, "/proc/self/cgroup"], {}, str(tmp_path))
        lists = cgroups.member_descriptors(name) if name else ()
        with contextlib.suppress(SpawnError):
            await agent.spawn(launch._replace(stdout=launch.key, cgroups=lists))
            await agent.wait(launch.key)
        return set(re.findall(r"kuntur\.test\.[^/]+/job_\w+", (tmp_path / launch.key).read_text()))

    seen = await asyncio.gather(*map(memberships, range(40), names))
    assert seen == [{name} if name and number % 7 else set() for number, name in enumerate(names)]
    assert not any(cgroups.kill(name) for name in names if name)  # the agent is in none
    await agent.close()


@in_event_loop
async def test_an_idle_cgroup_takes_another_limit_on_memory(cgroups):
    limits, name = LIMITS, cgroups.take(LIMITS)
    for kib in (2**20, 2**15, 2**17):
        await cgroups.give_back(name, limits)
        assert cgroups.take(LIMITS._replace(memory_kib=0)) != name
        limits = LIMITS._replace(memory_kib=kib)
        assert cgroups.take(limits) == name
        folder = cgroups.hierarchy.tops["memory"] / name
        files = [folder / "memory.limit_in_bytes", *folder.glob("memory.memsw.limit_in_bytes")]
        assert {int(file.read_text()) for file in files} == {kib * 1024}


@pytest.mark.parametrize("next_kib", [16_384, 15_360])
@in_event_loop
async def test_a_reused_cgroup_forgets_that_it_was_full(cgroups, tmp_path, next_kib):
    limits = LIMITS._replace(memory_kib=16_384)
    agent, name = Agents(tmp_path).for_user(ME), cgroups.take(limits)
    greedy = ["/bin/dd", "if=/dev/zero", "of=/dev/null", "bs=32M", "count=1"]
    await agent.spawn(Launch("job", greedy, {}, "/", cgroups=cgroups.member_descriptors(name)))
    await agent.wait("job")
    assert cgroups.hierarchy.reached_memory_limit(name)
    await cgroups.give_back(name, limits)
    assert cgroups.take(limits._replace(memory_kib=next_kib)) == name
    assert not cgroups.hierarchy.reached_memory_limit(name)
    await agent.close()


@in_event_loop
async def test_a_cgroup_serves_again_only_if_clean_and_of_the_same_shape(cgroups, tmp_path):
    name = cgroups.take(LIMITS)
    await cgroups.give_back(name, LIMITS)
    assert cgroups.take(LIMITS._replace(cpus=1)) != name
    assert cgroups.take(LIMITS) == name
    agent = Agents(tmp_path).for_user(ME)
    await agent.spawn(
        Launch("stays", ["/bin/sleep", "600"], {}, "/", cgroups=cgroups.member_descriptors(name))
    )
    await cgroups.give_back(name, LIMITS)
    assert (await agent.wait("stays")).signal == 9
    assert name not in cgroups.existing()
    await agent.close()
