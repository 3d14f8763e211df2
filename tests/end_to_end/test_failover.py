"""The real daemons on a RabbitMQ cluster and a Redis with Sentinel, each of which loses a node."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections import Counter

import pytest
from support.pool import Pool
from support.replicated import RabbitCluster, SentinelRedis, Services
from support.waiting import wait_until

from kuntur.deploy.brokers import accounts
from kuntur.deploy.brokers.programs import find_programs
from kuntur.deploy.brokers.redis import store_members
from kuntur.deploy.home import Home
from kuntur.deploy.master.control import read_status
from kuntur.deploy.personal.lifecycle import UpOptions, config_text
from kuntur.deploy.site.enrolment import provisioners
from kuntur.deploy.site.records import SiteBrokers
from kuntur.shared.brokers.credentials import BrokerUrl
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.config.settings.master import BROKER_SOURCE

MASTER = """
import asyncio, json, pathlib, sys
from kuntur.deploy.home import Home
from kuntur.deploy.master.daemon import Master
async def main():
    return await Master(Home(pathlib.Path(sys.argv[1])), [], json.loads(sys.argv[2]), int).run()
asyncio.run(main())
"""

# It notes each run, and any that begins beside another. With a second argument it waits for a file.
JOB = """#!/bin/sh
exec 9>"{folder}/$1.lock"
flock -n 9 || echo "$1" >>"{folder}/overlaps"
echo "$1" >>"{folder}/runs"
while [ -n "$2" ] && [ ! -e "{folder}/$2" ]; do sleep 0.1; done
echo "result of $1"
"""


class Site(Pool):
    """One host with every daemon, and two cores to offer."""

    def __init__(self, services):
        super().__init__(services.folder / "pool")
        self.services = services
        self._home = Home(self.home)
        self._home.create()
        (self.home / "log").mkdir()
        self._base = config_text(UpOptions(), 2, 2048, "") + "\nSCHEDD_NAME = submit\n"
        self._home.config.write_text(self._base)
        programs = find_programs(self._home.load_config()[BROKER_SOURCE], False, print)
        self.rabbitmq = RabbitCluster(services, programs.rabbitmq)
        self.redis = SentinelRedis(services, programs.redis)

    def start(self):
        roles = (accounts.SUBMIT, accounts.NEGOTIATOR, accounts.MACHINE)
        members = [accounts.new_account(role, role) for role in roles]
        asyncio.run(self._enrol(members))
        daemons = [each for role in roles for each in accounts.daemons_of(role, role)]
        command = [sys.executable, "-c", MASTER, self.home, json.dumps(daemons)]
        self.services.start("master", command, self.home, self._home.environment())
        wait_until(lambda: (s := read_status(self._home)) and s.is_ready, "the daemons", 200)

    def stop(self):
        master = self.services.processes["master"]
        master.send_signal(signal.SIGQUIT)
        master.wait(200)

    def use(self, line):
        self._home.config.write_text(f"{self._base}{line}\n")
        before = len(self.events("reconfigured"))
        self.run("condor_reconfig")
        wait_until(lambda: len(self.events("reconfigured")) > before, "the schedd to reconfigure")

    def events(self, name):
        lines = self.log("schedd").splitlines()
        return [json.loads(line) for line in lines if f'"event": "{name}"' in line]

    def restart_schedd(self, meanwhile=lambda: None):
        master, before = self.services.processes["master"], len(self.events("ready"))
        schedd = self.pid("schedd")
        master.send_signal(signal.SIGSTOP)
        try:
            os.kill(schedd, signal.SIGKILL)
            meanwhile()
        finally:
            master.send_signal(signal.SIGCONT)
        wait_until(lambda: len(self.events("ready")) > before, "a new schedd")

    async def _enrol(self, members):
        authority = str(self.services.authority)
        brokers = SiteBrokers(self.redis.url, self.rabbitmq.url, self.rabbitmq.apis, False, False)
        for broker in provisioners(brokers, authority).values():
            assert await broker.change([], members) == []
        async with connect_redis(self.redis.url, authority) as redis:
            await store_members(redis, members)
        urls = BrokerUrl.parse(self.redis.url), BrokerUrl.parse(self.rabbitmq.url)
        credentials = {e.user: accounts.credentials_of(e, *urls, authority) for e in members}
        accounts.write_credentials(self._home, credentials)


class Jobs:
    def __init__(self, site, folder):
        self._site = site
        self.folder = folder
        (folder / "job.sh").write_text(JOB.format(folder=folder))
        (folder / "job.sh").chmod(0o755)
        (folder / "runs").touch()

    def describe(self, name, gate="", more="", count=1):
        return (
            f"executable = job.sh\narguments = {name}$(Process) {gate}\nlog = log\n"
            f"output = {name}$(Process).out\nshould_transfer_files = YES\n{more}\nqueue {count}\n"
        )

    def submit(self, *arguments, **options):
        return self._site.submit(self.describe(*arguments, **options), self.folder)

    @property
    def runs(self):
        return Counter((self.folder / "runs").read_text().split())

    def logged(self, code):
        """How often the event log has that event, by job."""
        lines = (self.folder / "log").read_text().splitlines()
        return Counter(line.split()[1] for line in lines if line.startswith(f"{code:03} ("))

    def finish(self, gate, count):
        (self.folder / gate).touch()
        wait_until(lambda: len(self.logged(5)) == count, "the jobs to end", 120)
        assert set(self.logged(5).values()) == set(self.logged(0).values()) == {1}
        assert not (self.folder / "overlaps").exists()
        for name in self.runs:
            assert (self.folder / f"{name}.out").read_text() == f"result of {name}\n"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("failover")) as services, Site(services) as running:
        yield running


@pytest.fixture
def jobs(site, tmp_path):
    yield Jobs(site, tmp_path)
    site.use("")


def test_the_schedd_gives_a_promoted_replica_what_it_lacks(site, jobs):
    site.use("REDIS_COMMIT_REPLICAS = 0")
    site.redis.cut_replication()
    held = jobs.submit("held", more="hold = true")
    jobs.submit("short", count=4)
    jobs.submit("long", "gate")
    wait_until(lambda: len(jobs.logged(5)) == 4 and len(jobs.logged(1)) == 5, "the jobs to run")
    # A frozen primary closes no connection: the daemons have to leave it of their own accord.
    site.redis.fail_over(signal.SIGSTOP)
    wait_until(lambda: site.events("queue_replayed"), "the replay")
    site.run("condor_release", held)
    wait_until(lambda: len(jobs.logged(5)) == 5, "the released job to end")
    site.restart_schedd()
    jobs.finish("gate", 6)
    assert set(jobs.runs.values()) == set(jobs.logged(1).values()) == {1}
    assert not site.events("queue_went_back")
    site.redis.revive()


def test_a_schedd_that_died_with_the_primary_repeats_no_number_and_overlaps_no_run(site, jobs):
    site.use("REDIS_COMMIT_REPLICAS = 0\nREDIS_REPLAY_BUFFER_MB = 0")
    first = jobs.submit("first", "first-gate", more="request_cpus = 2")
    wait_until(lambda: jobs.runs, "the first job to fill the machine")
    jobs.submit("second", "gate")
    site.redis.cut_replication()
    lost = jobs.submit("lost", more="hold = true")
    (jobs.folder / "first-gate").touch()
    wait_until(lambda: jobs.runs["second0"], "the second job to start")
    filed = (site.redis.primary, "EXISTS", f"queue:submit:cluster:{first}")
    wait_until(lambda: site.redis.ask(*filed) == 0, "the first job to reach the history file")

    site.restart_schedd(meanwhile=lambda: site.redis.fail_over(signal.SIGKILL))

    assert site.events("queue_went_back")[-1]["lost_clusters"] == f"{lost}-{lost}"
    assert f"as cluster {lost} are gone" in site.run("kuntur", "doctor", check=False).stdout
    assert jobs.submit("later") == lost + 1
    wait_until(lambda: jobs.runs["second0"] == 2, "the forgotten run to make way for another")
    jobs.finish("gate", 3)
    assert jobs.runs == {"first0": 1, "second0": 2, "later0": 1}
    assert site.run("condor_q", "-af", "ClusterId").stdout == ""
    site.redis.revive()


def test_a_commit_waits_for_a_replica_by_default_and_says_so(site, jobs):
    site.redis.cut_replication()
    (jobs.folder / "job.sub").write_text(jobs.describe("safe", "gate"))
    command = ["condor_submit", "-terse", "job.sub"]
    with subprocess.Popen(command, cwd=jobs.folder, env=site.env, stdout=-1, stderr=-1) as submit:
        try:
            assert b"0 replicas have the commit" in submit.stderr.readline()
            assert submit.poll() is None
        finally:
            site.redis.mend_replication()
        cluster = int(submit.communicate(timeout=120)[0].partition(b".")[0])
    assert site.redis.ask(site.redis.replica, "HGET", "queue:submit:clusters", cluster) == "1"
    jobs.finish("gate", 1)


def test_jobs_go_on_when_the_node_that_leads_the_queues_dies(site, jobs):
    queues = site.rabbitmq.ask("queues")
    assert {queue["type"] for queue in queues} == {"quorum"}
    # The daemons are connected to it too, as the first in their URL.
    victim = site.rabbitmq.nodes[0]
    assert victim in {queue["node"] for queue in queues}
    jobs.submit("long", "gate")
    wait_until(lambda: jobs.runs, "the long job to start")
    jobs.submit("short", count=30)
    wait_until(lambda: len(jobs.runs) > 3, "the sweep to be under way")
    site.services.kill(victim)
    jobs.submit("later", count=3)
    jobs.finish("gate", 34)
    assert set(jobs.runs.values()) == {1}
