"""Two personal pools on brokers of their own. Their schedds and machines have the same names."""

import contextlib
import json
import os
import signal

import psutil
import pytest
import redis
from support.explaining import Desk
from support.pool import Pool
from support.waiting import wait_until
from support.web import Server

FLOCK = ["FLOCK_TO = Big:9618", "FLOCK_DELAY = 2", "JOB_LEASE_MARGIN = 2"]
# Each job says where it ran.
JOB = """#!/bin/sh
cat input >made.$1
echo "working on $1" >&2
while [ -n "$2" ] && [ ! -e "$2" ]; do sleep 0.2; done
pwd
"""


@pytest.fixture(scope="module")
def lender(tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("lender"), workers=2, cpus=6) as running:
        yield running


@pytest.fixture(scope="module")
def token(lender, second_pool):
    printed = lender.run("kuntur", "flock", "admit", "lab").stdout
    second_pool.run("kuntur", "flock", "join", "big", "-", input=printed)
    yield printed
    second_pool.run("kuntur", "flock", "leave", "big")


@pytest.fixture
def home(token, reconfigurable_pool, tmp_path):
    (tmp_path / "job.sh").write_text(JOB)
    (tmp_path / "job.sh").chmod(0o755)
    (tmp_path / "input").write_text("from home\n")
    reconfigurable_pool.use(FLOCK)
    return reconfigurable_pool


def submit(pool, folder, name, cpus, more="", gate=""):
    text = (
        f"executable = job.sh\narguments = {name} {gate}\noutput = {name}.out\nlog = log\n"
        f"error = {name}.err\nrequest_cpus = {cpus}\n{more}\nqueue\n"
    )
    return pool.submit(text, folder)


def wait(pool, folder, cluster):
    pool.run("condor_wait", "-wait", 120, folder / "log", cluster)


def shown(pool, *command):
    return pool.run(*command).stdout.split()


def running_at(pool, cluster):
    question = ("condor_q", cluster, "-constraint", "NumJobStarts > 0 && JobStatus == 2")
    return shown(pool, *question, "-af", "RemotePool")


@contextlib.contextmanager
def frozen(pool):
    """Worse than dead: its ports accept connections, and never answer."""
    pids = [each["pid"] for each in sorted(pool.processes(), key=lambda e: e["name"] != "master")]
    pids += [child.pid for child in psutil.Process(pool.pid("rabbitmq")).children(recursive=True)]
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in reversed(pids):
            os.kill(pid, signal.SIGCONT)


def test_only_what_finds_no_room_at_home_flocks_and_takes_its_files(home, lender, tmp_path):
    files = "transfer_input_files = input"
    stays = [
        submit(home, tmp_path, "shared", 5, "should_transfer_files = NO"),
        submit(home, tmp_path, "unwilling", 5, "+WantFlocking = false"),
    ]
    small = submit(home, tmp_path, "small", 1, files)
    large = submit(home, tmp_path, "large", 5, f"{files}\naccounting_group = a", tmp_path / "gate")

    assert wait_until(lambda: running_at(home, large), "the large job to run") == ["big"]
    claimed = ("-constraint", "JobId =!= undefined", "-af", "RemoteUser", "AccountingGroup")
    user, group = wait_until(lambda: shown(home, "condor_status", "-pool", "big", *claimed))
    assert user.endswith("@flock.lab") and group == "undefined"
    assert home.run("condor_tail", f"{large}.0").stdout == ""
    with Server(home) as server, server.client() as web:
        job = f"/jobs/{large}.0"
        wait_until(lambda: web.get(f"{job}/download?path=made.large").text == "from home\n")
        live = f"/parts/output/{large}.0?stream=stderr"
        wait_until(lambda: "working on large" in web.get(live).text, "its stderr")
        assert "in pool big" in web.get(job).text
        assert "in pool big" in web.get(f"/parts/why?job={large}.0").text
        assert "from home" in web.get(f"{job}/view?path=input").text
        listed = web.get(f"{job}/files").text
        assert ">made.large<" in listed and "in pool big" in listed
        assert "/parts/flocked?pool=big" in web.get("/").text
        lent = web.get("/parts/flocked?pool=big").text
        assert "1 job from here" in lent and "2 machines, 5 of 12 cores in use" in lent
    (tmp_path / "gate").touch()
    for cluster in (small, large):
        wait(home, tmp_path, cluster)

    assert (tmp_path / "large.out").read_text().startswith(str(lender.home))
    assert (tmp_path / "made.large").read_text() == "from home\n"
    assert "in pool big" in home.run("kuntur", "why", f"{large}.0").stdout
    pools = shown(home, "condor_history", small, large, "-af", "LastRemotePool")
    assert sorted(pools) == ["big", "undefined"]
    assert shown(home, "condor_q", *stays, "-af", "NumJobMatches") == ["undefined"] * 2


def test_why_looks_at_the_other_pools_machines_too(home, lender, tmp_path):
    home.use([*FLOCK, "FLOCK_DELAY = 600"])
    desk = Desk(home, tmp_path)
    fits_there, fits_nowhere = (desk.submit(f"request_cpus = {cpus}") for cpus in (6, 7))
    assert desk.group(fits_there)["cause"] == "flocking" and not desk.warnings
    assert "worker1" in desk.paste(desk.group(fits_there))
    too_big = desk.group(fits_nowhere)
    assert too_big["facts"]["most"] == 6 and too_big["details"][0].endswith(" in pool big.")


def test_each_pool_keeps_its_queue_to_itself(home, lender, token, tmp_path):
    theirs = submit(lender, tmp_path, "theirs", 1, "hold = true\nbatch_name = theirs")
    for where in (["-pool", "big"], ["-pool", "big", "-global"]):
        assert shown(home, "condor_q", *where, "-af", "JobBatchName") == ["theirs"]
    assert home.run("condor_rm", "-pool", "big", theirs, check=False).returncode == 1
    assert shown(lender, "condor_q", "-af", "JobStatus") == ["5"]
    assert lender.run("condor_q", "-name", "flock@lab", check=False).returncode == 1

    credentials = json.loads((home.home / "spool" / "flock" / "big.json").read_text())
    [schedd] = shown(lender, "condor_status", "-schedd", "-af", "Name")
    with redis.Redis.from_url(credentials["collector"], protocol=2) as guest:
        for key in (f"queue:{schedd}:clusters", f"schedd:{schedd}:demand", "schedd:flock@lab:ad"):
            with pytest.raises(redis.exceptions.NoPermissionError):
                guest.hset(key, "1", "1")
        with pytest.raises(redis.exceptions.NoPermissionError):
            guest.hgetall(f"queue:{schedd}:clusters")
        negotiator = lender.pid("negotiator")
        guest.publish("schedd:flock@lab:demand", "no demand")
        wait_until(lambda: "demand_ignored" in lender.log("negotiator"), "the refusal")
        assert lender.pid("negotiator") == negotiator

    again = home.run("kuntur", "flock", "join", "big", token, check=False)
    assert "has been used" in again.stderr
    assert home.run("kuntur", "flock", "list").stdout == "to big\n"
    assert lender.run("kuntur", "flock", "list").stdout == "from lab\n"


def test_when_the_other_pool_disappears_its_jobs_come_back(home, lender, tmp_path):
    away = submit(home, tmp_path, "away", 5, "job_lease_duration = 15", tmp_path / "gate")
    assert wait_until(lambda: running_at(home, away), "the job to flock") == ["big"]
    schedd = home.pid("schedd")

    with frozen(lender):
        wait(home, tmp_path, submit(home, tmp_path, "local", 1))
        assert "Can't reach pool big" in home.run("condor_q", "-pool", "big", check=False).stderr
        wait_until(lambda: not running_at(home, away), "the lease to end", timeout=120)
        assert "silent for longer than the job's lease" in (tmp_path / "log").read_text()
        (tmp_path / "gate").touch()
        home.run("condor_qedit", away, "RequestCpus", 1)
        wait(home, tmp_path, away)
    assert not (tmp_path / "away.out").read_text().startswith(str(lender.home))
    assert home.pid("schedd") == schedd

    wait(home, tmp_path, submit(home, tmp_path, "again", 5))
    assert (tmp_path / "log").read_text().count("\n005 (") == 3


def test_a_revoked_guest_is_shut_out(home, lender):
    lender.run("kuntur", "flock", "revoke", "lab")
    assert "Can't reach pool big" in home.run("condor_status", "-pool", "big", check=False).stderr
    refusal = "'submit.flock@lab' - invalid credentials"
    wait_until(lambda: refusal in lender.log("rabbitmq"), "RabbitMQ to refuse it")
