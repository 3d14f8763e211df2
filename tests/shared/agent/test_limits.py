import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.agents import in_event_loop

from kuntur.shared.agent.identity import drop_thread_privileges
from kuntur.shared.agent.process import job, processes
from kuntur.shared.agent.types import Launch, SpawnError, boot_time


@in_event_loop
async def test_each_of_many_spawns_gets_its_own_descriptors(agent, tmp_path):
    lists = [(tmp_path / str(number)).open("wb") for number in range(80)]
    pairs = [[file.fileno()] * 2 for file in lists]
    listing = ["/bin/ls", "/proc/self/fd"]
    launches = [
        Launch(f"job{number}", listing, {}, str(tmp_path), stdout="fds", cgroups=pair)
        for number, pair in enumerate(pairs)
    ]
    await asyncio.gather(*map(agent.spawn, launches))
    await asyncio.gather(*(agent.wait(launch.key) for launch in launches))
    await agent.close()
    for file in lists:
        file.close()
    assert {(tmp_path / str(number)).read_text() for number in range(80)} == {"00"}
    assert set((tmp_path / "fds").read_text().split()) == {"0", "1", "2", "3"}


@in_event_loop
async def test_a_cgroup_that_cannot_be_entered_is_the_machines_fault(agent):
    with open(os.devnull) as closed, pytest.raises(SpawnError) as failure:  # noqa: ASYNC230
        await agent.spawn(Launch("shut", ["/bin/true"], {}, "/", cgroups=[closed.fileno()] * 2))
    await agent.close()
    assert failure.value.step == "prepare"


@pytest.mark.parametrize(("cpu_seconds", "niceness"), [(10, 0), (40, 10)])
def test_only_a_job_that_uses_more_than_its_cores_is_made_nice(monkeypatch, cpu_seconds, niceness):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        watched = job.JobProcesses("spin", b"")
        watched.limits = job.SampledLimits(cpus=1)
        watched.set_started(child.pid)
        status = processes.status_of(child.pid)._replace(user_cpu=cpu_seconds)
        monkeypatch.setattr(processes, "status_of", lambda _: status)
        monkeypatch.setattr(job, "boot_time", lambda: boot_time() + 10)
        watched.sample()
        assert os.getpriority(os.PRIO_PROCESS, child.pid) == max(niceness, os.nice(0))


@in_event_loop
async def test_disk_use_counts_no_hole_and_no_file_twice(agent, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "data").write_bytes(b"x" * 5000)
    os.link(tmp_path / "in" / "data", tmp_path / "again")
    (tmp_path / "elsewhere").symlink_to(sys.prefix)
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(2**30)
    assert await agent.disk_used(tmp_path) == 5000
    await agent.close()


def test_a_lowered_thread_cannot_change_the_mode_of_roots_file(needs_root, tmp_path):
    with (
        (tmp_path / "roots").open("w") as file,
        ThreadPoolExecutor(1, initializer=drop_thread_privileges, initargs=["nobody"]) as thread,
    ):
        with pytest.raises(PermissionError):
            thread.submit(os.fchmod, file.fileno(), 0o777).result()
        os.fchmod(file.fileno(), 0o600)
