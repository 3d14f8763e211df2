import asyncio
import errno
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from support.agents import ME, agent_process, in_event_loop, is_alive
from support.waiting import eventually, wait_until

from kuntur.shared.agent.client import Agents
from kuntur.shared.agent.lifecycle import stop_all
from kuntur.shared.agent.paths import AgentPaths
from kuntur.shared.agent.types import AgentError, Launch, SpawnError, boot_time

# Each leaves a process that has written its id to the file "pid".
LINGER = """bash -c 'trap "" TERM; echo $$ >pid.tmp; mv pid.tmp pid; exec sleep 100'"""
ESCAPES = {
    "child": f"{LINGER} &",
    "daemon": f"(setsid env -i {LINGER} &)",
    "untagged": f"(ulimit -Sx 7; {LINGER} &)",
    "untagged daemon": f"(ulimit -Sx 7; setsid env -i {LINGER} &)",
}


def shell(where, script, **options):
    where.mkdir(exist_ok=True)
    argv = ["/bin/bash", "-c", script]
    return Launch(str(where), argv, {"PATH": os.defpath}, str(where), **options)


async def run(agent, launch):
    await agent.spawn(launch)
    return await agent.wait(launch.key)


async def lingerer(where):
    await eventually((where / "pid").exists)
    return int((where / "pid").read_text())


@in_event_loop
async def test_one_call_prepares_and_starts_a_job(agent, tmp_path):
    scratch = tmp_path / "execute/dir_1"
    launch = Launch(
        "prepared",
        ["/bin/sh", "-c", "cat; echo $0 $A >&2; pwd; exit 3", "name"],
        {"A": "b"},
        str(scratch),
        stdin=".job.ad",
        stdout="both",
        stderr="both",
        folders=[str(scratch)],
        files=[(".job.ad", b"ad\n")],
    )
    ended = await run(agent, launch)
    assert ended[:5] == (3, None, False, False, False)
    assert (scratch / "both").read_text() == f"ad\nname b\n{scratch}\n"
    assert scratch.stat().st_mode & 0o777 == 0o700


@in_event_loop
async def test_a_job_starts_from_a_clean_slate(folder, tmp_path):
    ignored = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    mask, umask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]), os.umask(0o077)
    try:
        agent = Agents(folder).for_user(ME)
        await agent.stat("/")
    finally:
        signal.signal(signal.SIGHUP, ignored)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.umask(umask)
    argv = ["/bin/grep", "-E", "^(Umask|Sig(Blk|Ign))", "/proc/self/status"]
    await run(agent, Launch("status", argv, {}, str(tmp_path), stdout="out"))
    await run(agent, shell(tmp_path, "ls /proc/self/fd", stdout="out", append=True))
    values = (tmp_path / "out").read_text().split()
    assert values == ["Umask:", "0022", "SigBlk:", "0" * 16, "SigIgn:", "0" * 16, *"0123"]


@in_event_loop
async def test_the_core_size_is_the_jobs_alone(agent, tmp_path):
    script = "ulimit -c"
    await run(agent, shell(tmp_path / "a", script, stdout="out", core_bytes=4096))
    await run(agent, shell(tmp_path / "b", script, stdout="out"))
    assert (tmp_path / "a/out").read_text().split() == ["4"]
    usual = await asyncio.to_thread(subprocess.check_output, ["bash", "-c", script])
    assert (tmp_path / "b/out").read_bytes() == usual


@pytest.mark.parametrize(
    ("change", "step", "number", "name"),
    [
        ({"argv": ["missing"]}, "exec", errno.ENOENT, "missing"),
        ({"argv": ["text"]}, "exec", errno.EACCES, "text"),
        ({"argv": ["text", "\0"]}, "exec", errno.EINVAL, "text"),
        ({"cwd": "/dev/null"}, "cwd", errno.ENOTDIR, "/dev/null"),
        ({"stdin": "missing"}, "stdin", errno.ENOENT, "missing"),
        ({"stdout": "/dev/null/out"}, "stdout", errno.ENOTDIR, "/dev/null/out"),
        ({"stderr": "text/err"}, "stderr", errno.ENOTDIR, "text/err"),
        ({"folders": ["/dev/null/a"]}, "prepare", errno.ENOTDIR, "/dev/null/a"),
    ],
)
@in_event_loop
async def test_a_failure_to_start_names_its_step(agent, tmp_path, change, step, number, name):
    (tmp_path / "text").touch()
    with pytest.raises(SpawnError) as caught:
        await agent.spawn(shell(tmp_path, "true")._replace(**change))
    error = caught.value
    assert (error.step, error.errno, error.filename) == (step, number, str(tmp_path / name))
    assert str(tmp_path) not in [job.key for job in await agent.jobs()]


@in_event_loop
async def test_many_jobs_keep_their_own_exit_codes(agent):
    def launch(code):
        argv = ["/bin/sh", "-c", f"true & exit {code}"]
        return Launch(f"many {code}", argv, {}, "/")

    ends = await asyncio.gather(*(run(agent, launch(code)) for code in range(200)))
    assert [ended.code for ended in ends] == list(range(200))


@pytest.mark.parametrize("escape", ESCAPES)
@pytest.mark.parametrize("killed", [True, False])
@in_event_loop
async def test_nothing_outlives_its_job(agent, tmp_path, escape, killed):
    launch = shell(
        tmp_path, ESCAPES[escape] + "\ntrap 'exit 0' USR1; touch ready; sleep 100 & wait"
    )
    await agent.spawn(launch)
    pid = await lingerer(tmp_path)
    await eventually((tmp_path / "ready").exists)
    if killed:
        agent.kill(launch.key)
    else:
        agent.signal(launch.key, signal.SIGUSR1)
    ended = await agent.wait(launch.key)
    assert not psutil.pid_exists(pid)
    assert (ended.code, ended.signal) == ((None, signal.SIGKILL) if killed else (0, None))


@pytest.mark.parametrize("escape", ESCAPES)
@in_event_loop
async def test_another_jobs_orphan_is_spared(agent, tmp_path, escape):
    victim = shell(tmp_path / "victim", ESCAPES["daemon"] + "\nsleep 100")
    spared = shell(tmp_path / "spared", ESCAPES[escape] + "\nsleep 100")
    await asyncio.gather(agent.spawn(victim), agent.spawn(spared))
    pids = [await lingerer(tmp_path / name) for name in ("victim", "spared")]
    for launch, alive in ((victim, [False, True]), (spared, [False, False])):
        agent.kill(launch.key)
        await agent.wait(launch.key)
        assert list(map(is_alive, pids)) == alive


@in_event_loop
async def test_a_kill_reaches_a_job_that_is_still_starting(agent, tmp_path):
    running = asyncio.create_task(run(agent, shell(tmp_path, "sleep 100")))
    await asyncio.sleep(0)
    agent.kill(str(tmp_path))
    assert (await running).signal == signal.SIGKILL


@in_event_loop
async def test_suspension_covers_the_whole_tree(agent, tmp_path):
    launch = shell(tmp_path, ESCAPES["daemon"] + "\nexec sleep 100")
    tree = [psutil.Process(await agent.spawn(launch)), psutil.Process(await lingerer(tmp_path))]
    for act, status in ((agent.suspend, "stopped"), (agent.resume, "sleeping")) * 2:
        act(launch.key)
        await eventually(lambda: all(each.status() == status for each in tree))  # noqa: B023
    assert (await agent.usage([launch.key, "unknown"]))[launch.key].processes == 2
    agent.suspend(launch.key)
    agent.signal(launch.key, signal.SIGTERM)
    assert (await agent.wait(launch.key)).signal == signal.SIGTERM


@in_event_loop
async def test_a_lease_ends_a_job_unless_it_is_renewed(agent, tmp_path):
    lease = boot_time() + 0.5
    lapsed, renewed = (shell(tmp_path / name, "sleep 100", lease=lease) for name in "ab")
    starts = asyncio.gather(agent.spawn(lapsed), agent.spawn(renewed))
    await asyncio.sleep(0)
    agent.renew({renewed.key: lease + 100})
    pids = await starts
    assert (await agent.wait(lapsed.key)).lease_expired
    assert boot_time() >= lease and list(map(is_alive, pids)) == [False, True]
    agent.forget(renewed.key)
    await eventually(lambda: not is_alive(pids[1]))


@in_event_loop
async def test_usage_is_the_jobs_own(agent, tmp_path):
    work = "import time\nheld = b'x' * 2**26\nwhile time.process_time() < 0.3: pass"
    busy = await run(agent, shell(tmp_path / "busy", f'{sys.executable} -c "{work}"; true'))
    idle = await run(agent, shell(tmp_path / "idle", "exec sleep 0.5"))
    assert busy.usage.user_cpu + busy.usage.system_cpu >= 0.29
    assert 2**16 < busy.usage.peak_memory_kib < 2**17
    assert 0 < idle.usage.peak_memory_kib < 8000 and idle.usage.processes == 0


@in_event_loop
async def test_a_new_daemon_adopts_running_and_ended_jobs(folder, tmp_path):
    old = Agents(folder)
    pid = await old.for_user(ME).spawn(shell(tmp_path / "a", "sleep 100", note=b"running"))
    await run(old.for_user(ME), shell(tmp_path / "b", "exit 4", note=b"ended"))
    await run(old.for_user(ME), shell(tmp_path / "c", "true"))
    old.for_user(ME).forget(str(tmp_path / "c"))
    await old.close()
    new = Agents(folder)
    [agent] = new.existing()
    running, ended = await agent.jobs()
    assert (running.note, running.pid, running.exit) == (b"running", pid, None)
    assert (ended.note, ended.exit.code) == (b"ended", 4)
    process = agent_process(folder)
    await new.shutdown()
    assert not is_alive(pid) and not is_alive(process.pid) and not new.existing()


@in_event_loop
async def test_the_jobs_of_a_killed_agent_are_ended_and_lost(folder, tmp_path):
    agent = Agents(folder).for_user(ME)
    await run(agent, shell(tmp_path / "done", "exit 4"))
    launch = shell(tmp_path, ESCAPES["daemon"] + "\nsleep 100")
    pids = [await agent.spawn(launch), await lingerer(tmp_path)]
    waiting = asyncio.create_task(agent.wait(launch.key))
    agent_process(folder).kill()
    assert (await waiting).lost
    assert not any(map(is_alive, pids))
    assert (await agent.wait(str(tmp_path / "done"))).code == 4


def test_stopping_ends_the_jobs_of_an_agent_that_is_dead(folder, tmp_path):
    pid = asyncio.run(Agents(folder).for_user(ME).spawn(shell(tmp_path, "sleep 100")))
    process = agent_process(folder)
    process.kill()
    wait_until(lambda: not is_alive(process.pid))
    assert is_alive(pid)
    stop_all(folder.parent)
    assert AgentPaths(folder, ME).is_unused()
    wait_until(lambda: not is_alive(pid), "the job to die", timeout=30)


def test_an_idle_agent_leaves(folder):
    folder.mkdir(parents=True)
    impatient = (
        "from kuntur.shared.agent.process import server, __main__\n"
        "server.IDLE_SECONDS = 0.2\n__main__.main()"
    )
    # Its stderr closes only when it has gone.
    ran = subprocess.run([sys.executable, "-c", impatient, folder, ME], capture_output=True)
    assert (ran.stdout, ran.stderr) == (b"ready", b"")
    assert AgentPaths(folder, ME).is_unused()


def start_agent_of_release(folder, number):
    folder.mkdir(parents=True)
    program = (
        "from kuntur.shared.agent import wire\nfrom kuntur.shared.agent.process import __main__\n"
        f"wire.GREETING = b'kuntur agent {number}\\n'\n__main__.main()"
    )
    ran = subprocess.run([sys.executable, "-c", program, folder, ME], stdout=subprocess.PIPE)
    assert ran.stdout == b"ready"
    return agent_process(folder).pid


@pytest.mark.slow
@in_event_loop
async def test_an_agent_that_has_outlived_an_upgrade_is_replaced(folder):
    old = start_agent_of_release(folder, 1)
    assert await Agents(folder).for_user(ME).jobs() == []
    assert agent_process(folder).pid != old


@in_event_loop
async def test_an_agent_of_a_newer_release_is_left_alone(folder):
    newer = start_agent_of_release(folder, 99)
    with pytest.raises(AgentError, match="another release"):
        await Agents(folder).for_user(ME).jobs()
    assert is_alive(newer)


@in_event_loop
async def test_the_jobs_of_an_agent_that_gets_sigterm_are_lost_and_not_ended(folder, tmp_path):
    agent = Agents(folder).for_user(ME)
    launches = [shell(tmp_path / str(number), "sleep 100 & sleep 100") for number in range(8)]
    for launch in launches:
        await agent.spawn(launch)
    ends = asyncio.gather(*(agent.wait(launch.key) for launch in launches))
    await agent.usage([])  # the waits have arrived by now
    agent_process(folder).terminate()
    assert [end.lost for end in await ends] == [True] * len(launches)


@in_event_loop
async def test_a_start_is_answered_while_the_job_runs(agent):
    ending, _ = await agent.run(Launch("lasting", ["/bin/sleep", "600"], {}, "/"))
    agent.kill("lasting")
    assert (await agent.wait(ending)).signal == 9
    await agent.close()


@pytest.mark.parametrize("env", [{"A=B": "c"}, {"A": "b\0C=d"}])
@in_event_loop
async def test_an_environment_that_cannot_be_passed_is_refused(agent, env):
    with pytest.raises(SpawnError) as failure:
        await agent.run(Launch("refused", ["/bin/true"], env, "/"))
    assert (failure.value.step, failure.value.errno) == ("exec", errno.EINVAL)
    await agent.close()


@in_event_loop
async def test_a_process_that_joins_a_job_counts_against_its_limits(agent, tmp_path):
    await agent.spawn(launch := shell(tmp_path, "exec sleep 100", max_memory_kib=30 * 1024))
    hog = [sys.executable, "-c", "held = bytearray(b'x') * 70 * 2**20; input()"]
    joining = (await agent.launch_of(launch.key))._replace(argv=hog)
    with socket.socket(fileno=await agent.join(joining)):
        assert (await agent.wait(launch.key)).excess_memory_kib > 30 * 1024
    with pytest.raises(ProcessLookupError):
        await agent.join(launch)
