import asyncio
import contextlib
import fcntl
import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.agents import ME, agent_process, in_event_loop
from support.waiting import eventually

from kuntur.shared.agent.client import Agents
from kuntur.shared.agent.identity import drop_thread_privileges
from kuntur.shared.agent.process import job, processes
from kuntur.shared.agent.types import Isolation, Launch, SpawnError, boot_time


@in_event_loop
async def test_each_of_many_spawns_gets_its_own_descriptors(agent, tmp_path):
    own = (tmp_path / "own").open("wb")
    lists = [(tmp_path / str(number)).open("wb") for number in range(80)]
    pairs = [[file.fileno(), own.fileno()] for file in lists]
    listing = ["/bin/ls", "/proc/self/fd"]
    launches = [
        Launch(f"job{number}", listing, {}, str(tmp_path), stdout="fds", cgroups=pair)
        for number, pair in enumerate(pairs)
    ]
    await asyncio.gather(*map(agent.spawn, launches))
    await asyncio.gather(*(agent.wait(launch.key) for launch in launches))
    await agent.close()
    for file in (own, *lists):
        file.close()
    assert {(tmp_path / str(number)).read_text() for number in range(80)} == {"0"}
    assert 0 < len((tmp_path / "own").read_text()) < 80  # it goes from one straight to the next
    assert set((tmp_path / "fds").read_text().split()) == {"0", "1", "2", "3"}


@in_event_loop
async def test_a_job_that_starts_with_others_inherits_what_it_would_alone(folder, tmp_path):
    agent = Agents(folder).for_user(ME)
    choose = random.Random(1).choice
    script = "pwd; umask; ulimit -c; ulimit -s; cat /proc/self/oom_score_adj"
    launches = [
        Launch(
            "",
            choose([["/bin/sh", "-c", script]] * 4 + [["/missing"], ["/bin/sh", "\0"]]),
            {"PATH": os.defpath},
            choose(["/", "/usr", str(tmp_path), "/missing"]),
            core_bytes=choose([None, 0, 4096, -1]),
            stack_bytes=choose([None, 2**22, -1]),
            umask=choose([0o022, 0o077]),
            oom_score_adj=choose([0, 200, 1000]),
        )
        for _ in range(40)
    ]

    async def outcome(key, launch):
        try:
            await agent.spawn(launch._replace(key=key, stdout=str(tmp_path / key)))
        except SpawnError as error:
            return error.step, error.errno
        return (await agent.wait(key)).code, (tmp_path / key).read_text()

    def own_settings():
        texts = [(process / name).read_text() for name in ("limits", "oom_score_adj")]
        opened = []
        for link in process.glob("fd/*"):
            with contextlib.suppress(FileNotFoundError):  # a connection that has just been closed
                opened.append(os.readlink(link))
        return texts, (process / "cwd").readlink(), sorted(n for n in opened if "socket" not in n)

    await agent.jobs()
    process = Path(f"/proc/{agent_process(folder).pid}")
    before = own_settings()
    together = await asyncio.gather(*(outcome(f"a{n}", each) for n, each in enumerate(launches)))
    assert together == [await outcome(f"b{n}", each) for n, each in enumerate(launches)]
    await eventually(lambda: own_settings() == before)
    await agent.close()


@in_event_loop
async def test_no_thread_stays_in_the_folder_of_a_job_before_an_isolated_one(folder, needs_root):
    agent = Agents(folder).for_user(ME)
    plain = Launch("plain", ["/bin/true"], {}, "/usr")
    isolated = plain._replace(key="isolated", isolation=Isolation(hidden=["/mnt"]))
    await asyncio.gather(agent.spawn(plain), agent.spawn(isolated))
    threads = Path(f"/proc/{agent_process(folder).pid}/task")
    await eventually(lambda: set(map(os.readlink, threads.glob("*/cwd"))) == {"/"})
    await agent.close()


@in_event_loop
async def test_an_exec_that_hangs_hides_no_job_that_started_before_it(agent, tmp_path):
    program = shutil.copy("/bin/true", tmp_path)
    with open(program, "rb") as leased:  # noqa: ASYNC230
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)  # whoever opens it now waits
        first = asyncio.create_task(agent.spawn(Launch("first", ["/bin/sleep", "600"], {}, "/")))
        stuck = asyncio.create_task(agent.spawn(Launch("stuck", [program], {}, "/")))
        await first
        agent.kill("first")
        assert (await agent.wait("first")).signal == signal.SIGKILL
        assert not stuck.done()
    await stuck
    assert (await agent.wait("stuck")).code == 0
    await agent.close()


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
