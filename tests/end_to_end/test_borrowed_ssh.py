"""Workers borrowed over a real sshd, which forbids forwarding, and over TLS."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import ssl
import warnings

import pika
import psutil
import pytest
from support.pool import Pool
from support.sshd import Sshd
from support.waiting import wait_until
from support.wheels import make_wheel, offline_variables

from kuntur.deploy.borrowed.accounts import WorkerAccounts
from kuntur.deploy.borrowed.control import source_statuses
from kuntur.deploy.borrowed.source import worker_command
from kuntur.deploy.brokers.accounts import NEGOTIATOR
from kuntur.deploy.brokers.redis import redis_session
from kuntur.deploy.doctor import _login_problems
from kuntur.deploy.home import ADMIN, Home
from kuntur.shared.brokers.addresses import machine_data
from kuntur.shared.brokers.amqp_link import amqp_parameters
from kuntur.shared.brokers.credentials import BrokerUrl, Credentials
from kuntur.shared.brokers.keys import MachineKeys

pytestmark = pytest.mark.programs

LISTEN = "127.0.0.2"
# Each run leaves a line in `runs`, and waits for the file `gate`. The host is really this one.
JOB = """#!/bin/sh
echo $1 >> {folder}/runs
while [ ! -e {folder}/gate ]; do sleep 0.3; done
echo $1 $(cat input) $PWD > result.$1
"""


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sshd")
    (folder / "scratch").mkdir()
    env = {"TMPDIR": folder / "scratch"}
    with Sshd(folder, env=env, settings=["DisableForwarding yes"]) as server:
        server.scratch = folder / "scratch"
        (server.home / ".bashrc").write_text("printf 'Welcome'; yes '' | head -c 1000000 >&2\n")
        yield server


@pytest.fixture
def lender(reconfigurable_pool, sshd):
    """A pool with workers of its own, on loopback and without TLS."""
    yield reconfigurable_pool
    for source in sources(reconfigurable_pool):
        workers(reconfigurable_pool, sshd, "remove", source)


@pytest.fixture(scope="module")
def bare_pool(tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("bare"), workers=0, listen=LISTEN) as pool:
        yield pool


def workers(pool, sshd, *words, check=True):
    return pool.run("kuntur", "workers", *words, env=sshd.client_env, check=check)


def sources(pool):
    return {each.name: each.text for each in source_statuses(Home(pool.home))}


def start_sweep(pool, folder, count, running, machine="lab"):
    (folder / "job").write_text(JOB.format(folder=folder))
    (folder / "job").chmod(0o755)
    (folder / "input").write_text("given")
    (folder / "runs").touch()
    pool.submit(
        "executable = job\narguments = $(Process)\ntransfer_input_files = input\nlog = log\n"
        f'requirements = Machine == "{machine}"\nqueue {count}',
        folder,
    )
    wait_until(lambda: len(runs(folder)) == running, "the first jobs", timeout=120)


def runs(folder):
    return sorted(map(int, (folder / "runs").read_text().split()))


def finish_sweep(pool, folder, count, scratch):
    (folder / "gate").touch()
    pool.run("condor_wait", folder / "log")
    assert (folder / "log").read_text().count("Job terminated.") == count
    for number in range(count):
        assert (folder / f"result.{number}").read_text().startswith(f"{number} given {scratch}/")


def processes_in(folder):
    """Those that work beneath a folder, or have a file open there."""
    found = []
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error, OSError):
            paths = [process.cwd(), *(each.path for each in process.open_files())]
            if any(path.startswith(str(folder)) for path in paths):
                found.append(process)
    return found


def credentials_of(pool, source, machine):
    grant = json.loads((pool.home / "sources" / source / f"{machine}.grant").read_text())
    authority = str(pool.home / "authority.pem") if grant["authority"] else ""
    return Credentials(**grant["credentials"], authority=authority)


def refusals(credentials):
    return [is_refusal for _, is_refusal in asyncio.run(_login_problems(credentials))]


def has_queue(pool, machine):
    negotiator = Credentials.read(Home(pool.home).credentials(NEGOTIATOR))
    parameters = amqp_parameters(negotiator.amqp, negotiator.authority)
    with (
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),
        pika.BlockingConnection(parameters) as connection,
    ):
        try:
            connection.channel().queue_declare(machine_data(machine).queue, passive=True)
        except pika.exceptions.ChannelClosedByBroker as error:
            return error.reply_code != 404
    return True


def test_a_sweep_outlives_cut_connections_and_removal_leaves_nothing(lender, sshd, tmp_path):
    assert not lender.pids("sources")
    added = workers(lender, sshd, "add", "ssh", "lab", "lab", "--cpus", 4)
    assert added.stdout == "lab has joined the pool.\n"
    assert "already" in workers(lender, sshd, "add", "ssh", "lab", "--cpus", 4).stdout
    assert workers(lender, sshd, "add", "ssh", "lab", check=False).returncode == 1
    start_sweep(lender, tmp_path, 20, running=4)

    credentials = credentials_of(lender, "lab", "lab")
    assert refusals(credentials) == []
    password = BrokerUrl.parse(credentials.amqp).password
    for process in psutil.process_iter(["cmdline"]):
        assert password not in " ".join(process.info["cmdline"] or ())
    assert not any(password in log.read_text() for log in (lender.home / "log").iterdir())
    assert [each.stat().st_mode & 0o777 for each in sshd.scratch.iterdir()] == [0o700]

    logins = sshd.logins()
    sshd.stop()
    wait_until(lambda: "refused" in sources(lender)["lab"], "ssh's message")
    assert "FAIL  source lab: ssh: connect" in lender.run("kuntur", "doctor", check=False).stdout
    (tmp_path / "gate").touch()  # so that results wait on the host
    sshd.start()
    wait_until(lambda: sshd.logins() > logins and len(runs(tmp_path)) > 4, "more jobs", 120)
    sshd.drop_connections()
    finish_sweep(lender, tmp_path, 20, sshd.scratch)
    assert runs(tmp_path) == list(range(20))

    # The bundle lacks what builds an environment, and has what unpacks one.
    wheel = make_wheel(tmp_path, "alpha", "1.0")
    (tmp_path / "needs.txt").write_text(f"./{wheel.name}\n")
    job = "executable = alpha\npython_environment = needs.txt\noutput = version\nlog = log"
    job += '\nrequirements = Machine == "lab"\nqueue'
    lender.run("condor_submit", "-", input=job, cwd=tmp_path, env=offline_variables(tmp_path))
    lender.run("condor_wait", "-wait", 200, tmp_path / "log")
    assert (tmp_path / "version").read_text() == "1.0\n"

    assert processes_in(sshd.scratch) and has_queue(lender, "lab")
    sshd.drop_connections()
    workers(lender, sshd, "remove", "lab")
    wait_until(lambda: not processes_in(sshd.scratch), "the worker to exit")
    assert list(sshd.scratch.iterdir()) == []
    assert refusals(credentials) == [True, True]
    assert not has_queue(lender, "lab")
    assert "lab" not in lender.run("condor_status", "-af", "Machine").stdout.split()
    assert not lender.pids("sources")


def test_a_host_that_fails_is_reported_and_not_added(lender, sshd, tmp_path):
    old = tmp_path / "old python"
    old.write_text('#!/bin/sh\n[ "$1" = -V ] && echo Python 3.6.8\nexit 1\n')
    old.chmod(0o755)
    result = workers(
        lender, sshd, "add", "ssh", "lab", "no-such-user@lab", "--python", old, check=False
    )
    assert result.returncode == 1
    assert "lab is not added: it has no Python 3.11 or later (Python 3.6.8)" in result.stderr
    assert "lab-2 is not added: no-such-user@127.0.0.1: Permission denied" in result.stderr
    assert sources(lender) == {}


def test_only_the_brokers_listen_beyond_loopback_and_only_with_tls(bare_pool):
    processes = psutil.Process(bare_pool.pid("master")).children(recursive=True)
    listeners = [c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    beyond = [each for each in listeners if each.ip not in ("127.0.0.1", "::1")]
    assert [each.ip for each in beyond] == [LISTEN, LISTEN]
    context = ssl.create_default_context(cafile=bare_pool.home / "authority.pem")
    for address in beyond:
        with context.wrap_socket(socket.create_connection(address), server_hostname=LISTEN) as tls:
            assert tls.version()


def test_credentials_last_while_in_use_and_a_worker_without_them_leaves(bare_pool, tmp_path):
    home = Home(bare_pool.home)
    admin = Credentials.read(home.credentials(ADMIN))
    home.sources.mkdir(0o700, exist_ok=True)

    async def scenario():
        async with redis_session(admin.collector, admin.authority) as redis:
            accounts = WorkerAccounts(home, redis)
            await accounts.admit("test", "unused", "", "")
            await accounts.admit("test", "used", "STARTD_NOPOOL_SHUTDOWN = 5", str(tmp_path))
            unused, used = (credentials_of(bare_pool, "test", name) for name in ("unused", "used"))
            command = worker_command(accounts.grant_file("test", "used"))
            worker = await asyncio.create_subprocess_exec(*command)
            try:
                async with asyncio.timeout(60):
                    while not await redis.exists(MachineKeys("used").ad):  # noqa: ASYNC110
                        await asyncio.sleep(0.1)
                await accounts.maintain(lifetime=0)
                assert accounts.machines() == ["used"]
                assert await asyncio.to_thread(refusals, unused) == [True, True]
                assert await asyncio.to_thread(refusals, used) == []
                await accounts.end("test", ["used"], are_gone=False)
                assert await asyncio.wait_for(worker.wait(), 60) == 0
            finally:
                if worker.returncode is None:
                    worker.terminate()
            assert not accounts.has_any("test")

    asyncio.run(scenario())
    assert list(tmp_path.iterdir()) == []
    assert not processes_in(tmp_path)


# It stops the pool, so it comes last.
def test_a_restarted_pool_finds_its_worker_and_down_ends_it(bare_pool, sshd, tmp_path):
    pool = bare_pool
    workers(pool, sshd, "add", "ssh", "lab", "--cpus", 2)
    start_sweep(pool, tmp_path, 3, running=2)
    credentials = credentials_of(pool, "lab", "lab")

    [master] = [p for p in processes_in(sshd.scratch) if p.info["name"] == "condor_master"]
    master.kill()
    os.kill(pool.pid("master"), signal.SIGKILL)
    pool.start()
    finish_sweep(pool, tmp_path, 3, sshd.scratch)
    assert runs(tmp_path) == [0, 1, 2]
    assert refusals(credentials) == []  # the same ports, certificate and password

    (tmp_path / "gate").unlink()
    pool.submit("executable = job\narguments = 3\nlog = last.log\nqueue", tmp_path)
    wait_until(lambda: 3 in runs(tmp_path), "the last job")
    assert "Evicting 1 running job" in pool.stop().stdout
    wait_until(lambda: not processes_in(sshd.scratch), "the worker to exit")
    assert list(sshd.scratch.iterdir()) == []
    [listed] = json.loads(workers(pool, sshd, "list", "--json").stdout)
    assert (listed["name"], listed["text"]) == ("lab", "the pool is down")
    workers(pool, sshd, "remove", "lab")
    assert sources(pool) == {}
