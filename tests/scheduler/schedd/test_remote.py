import asyncio
import getpass
import json
import shlex
import signal
import subprocess

import pytest
from support.submit_hosts import SubmitHost

from kuntur.scheduler.schedd.remote import WINDOW_BYTES, RemoteError, ScheddRelay
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.client import RefusedError, Selection
from kuntur.shared.job.ids import JobId
from kuntur.shared.job.submission import Cluster

JOB = 'executable = /bin/true\nenvironment = "TOKEN=hunter2"\nbatch_name = {}\nqueue 2\n'


@pytest.fixture(scope="module")
def hosts(brokers, tmp_path_factory):
    brokers.clear_redis()
    here = SubmitHost(tmp_path_factory.mktemp("s1"), brokers, "s1", ["Q_QUERY_TIMEOUT = 4"])
    there = SubmitHost(tmp_path_factory.mktemp("s2"), brokers, "s2")
    try:
        for host, batch in ((here, "near"), (there, "far")):
            host.start()
            host.submit(JOB.format(batch), host.folder)
        there.run("condor_rm", "1.1")
        yield here, there
    finally:
        here.stop()
        there.stop()
        brokers.clear_redis()


def test_name_shows_another_hosts_queue_and_history(hosts):
    here, _ = hosts
    shown = here.run("condor_q", "-name", "S2").stdout
    assert "Schedd: s2" in shown and "far" in shown and "near" not in shown
    past = here.run("condor_history", "-name", "s2", "-af", "ProcId", "JobBatchName")
    assert past.stdout == "1 far\n"


def test_global_spans_hosts(hosts):
    for host in hosts:
        assert host.run("condor_q", "-global", "-af", "JobBatchName").stdout == "near\nnear\nfar\n"


def test_environments_do_not_leave_their_host(hosts):
    here, there = hosts
    probe = Selection(constraint='regexp("hunter2", Environment)')
    with here.client("s2") as remote, there.client() as local:
        assert not remote.info().is_superuser
        for ask in ("query", "history"):
            assert len(list(getattr(local, ask)(probe))) == 1
            assert not list(getattr(remote, ask)(probe))
            [job] = getattr(remote, ask)(Selection(clusters=[1]))
            assert "hunter2" not in str(job.attributes())


@pytest.mark.parametrize(
    "command", [("condor_rm", "1"), ("condor_qedit", "1", "X", "1"), ("condor_submit", "-")]
)
def test_changes_are_refused(hosts, command):
    here, there = hosts
    program, *words = command
    result = here.run(program, "-name", "s2", *words, input=JOB.format("x"), check=False)
    assert result.returncode == 1
    assert "Schedd s2 is on another submit host" in result.stderr
    for host, jobs in ((here, 2), (there, 1)):
        with host.client() as schedd:
            assert ["X" in job for job in schedd.query(Selection(clusters=[1, 2]))] == [
                False
            ] * jobs


def test_why_explains_another_hosts_jobs_and_says_where_to_act(hosts):
    here, there = hosts

    def groups(host, *words):
        answer = json.loads(host.run("kuntur", "why", "1", "--json", *words).stdout)
        return {group["cause"]: group for group in answer["groups"]}

    afar, at_home = groups(here, "-name", "s2"), groups(there, "-name", "s2")
    assert {cause: group["jobs"] for cause, group in afar.items()} == {
        "no-machines": ["1.0"],
        "removed": ["1.1"],
    }
    [remedy], [own] = afar["removed"]["remedies"], at_home["removed"]["remedies"]
    assert own["command"] == "kuntur rerun 1 --group removed"
    assert shlex.split(remedy["command"]) == ["ssh", "--", "s2", own["command"]]
    assert remedy["purpose"] == f"{own['purpose']} (on s2)"


def test_why_gets_no_environment_or_file_from_another_host(hosts):
    with hosts[0].client("s2") as remote:
        classes = remote.classify(Selection(clusters=[1]), 0)
        assert len(classes) == 2
        assert "hunter2" not in str([each.ad.attributes() for each in classes])
        with pytest.raises(RefusedError, match="another submit host"):
            remote.read_file(JobId(1, 1), "stderr", None, 100)
        with pytest.raises(RefusedError, match="another submit host"):
            remote.peek(JobId(1, 0), "stderr", "", None, 100)


def test_an_unknown_name_lists_the_known(hosts):
    result = hosts[0].run("condor_q", "-name", "s3", check=False)
    assert "Can't find address for schedd s3. This pool has s1, s2." in result.stderr


def test_an_answer_of_many_windows_arrives_whole(hosts):
    here, there = hosts
    jobs = [{"Filler": f'"{proc:010000d}"'} for proc in range(3 * WINDOW_BYTES // 10_000)]
    with there.client() as local, here.client("s2") as remote:
        cluster = local.new_cluster()
        local.submit([Cluster(cluster, {"JobUniverse": "5", "JobStatus": "5"}, jobs)])
        found = remote.query(Selection(clusters=[cluster]), ["Filler"])
        assert [job.text("Filler") for job in found] == [job["Filler"] for job in jobs]
        local.act("remove", Selection(clusters=[cluster]))


def test_a_frozen_schedd_hides_no_other(hosts):
    here, there = hosts
    there.daemons["schedd"].send_signal(signal.SIGSTOP)
    try:
        result = here.run("condor_q", "-global", check=False)
    finally:
        there.daemons["schedd"].send_signal(signal.SIGCONT)
    assert result.returncode == 1
    assert "near" in result.stdout
    assert "Failed to fetch ads from schedd s2: no answer in 4 seconds" in result.stderr


def test_a_schedd_that_falls_silent_in_mid_answer_hides_no_other(hosts):
    here, there = hosts
    jobs = [{"Filler": f'"{proc:010000d}"'} for proc in range(4 * WINDOW_BYTES // 10_000)]
    command = ["condor_q", "-global", "-json", "-attributes", "Filler,JobBatchName"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with there.client() as local:
        cluster = local.new_cluster()
        local.submit([Cluster(cluster, {"JobUniverse": "5", "JobStatus": "5"}, jobs)])
        with subprocess.Popen(command, env=here.env, bufsize=0, **pipes) as asking:
            shown = b""
            while b"Filler" not in shown:
                shown += asking.stdout.read(4096) or pytest.fail(asking.stderr.read().decode())
            there.daemons["schedd"].send_signal(signal.SIGSTOP)
            try:
                rest, complaint = asking.communicate()
            finally:
                there.daemons["schedd"].send_signal(signal.SIGCONT)
        local.act("remove", Selection(clusters=[cluster]))
    assert asking.returncode == 1 and b"-- Failed to fetch ads from schedd s2" in complaint
    assert json.loads(shown + rest)[0] == {"JobBatchName": "near"}


def test_the_asked_schedd_refuses_changes_too_and_sees_when_a_host_stops(hosts, brokers):
    here, there = hosts
    here.stop()
    assert "schedd s1: it is not running" in there.run("condor_q", "-n", "s1", check=False).stderr

    async def ask_in_place_of_s1():
        removal = {"action": "remove", "selection": Selection(), "reason": "", "subcode": 0}
        async with connect_redis(brokers.schedd("s1").collector) as collector:
            relay = ScheddRelay(brokers.schedd("s1"), collector, None)
            await relay.link.open()
            try:
                name, asker = await relay.find("s2")
                await asker.ask(name, getpass.getuser(), [1, "act", removal], None, 30)
            finally:
                await relay.link.close()

    with pytest.raises(RemoteError, match="may only read"):
        asyncio.run(ask_in_place_of_s1())
    here.start()
    assert here.run("condor_q", "-name", "s2", "1", "-af", "ProcId").stdout == "0\n"
