"""A manager, two submit hosts and two workers that share only a network, set up by the manual.

The manager is the first submit host. The tests run in order, and the later ones take hosts away.
"""

import json
import signal
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from support.network import Network
from support.waiting import wait_until
from support.wheels import make_wheel

from kuntur.deploy.brokers.certificates import new_authority, to_pem
from kuntur.deploy.site.enrolment import JoinToken

pytestmark = pytest.mark.timeout(900)

SETTINGS = ["NUM_CPUS = 2", "MEMORY = 2048", "JOB_LEASE_MARGIN = 1"]
TOO_MANY_CORES = "SLOT_TYPE_1 = cpus=64\nNUM_SLOTS_TYPE_1 = 1\n"
OTHER_AUTHORITY = to_pem([new_authority(datetime.now(UTC)).certificate])
SWEEP = """
executable = job.sh
arguments = $(Process)
transfer_input_files = in.$(Process)
output = out.$(Process)
log = sweep.log
queue 6
"""
JOB = """#!/bin/sh
echo "$(id -un) $(cat /proc/sys/kernel/hostname)"
tr a-z A-Z <in.$1 >result.$1
sleep 1
"""
PROBE = """
import socket, ssl, sys
port, authority, greeting = int(sys.argv[1]), sys.argv[2], bytes.fromhex(sys.argv[3])
link = socket.create_connection(("cm.lab.example", port), 30)
try:
    if authority:
        context = ssl.create_default_context(cafile=authority)
        link = context.wrap_socket(link, server_hostname="cm.lab.example")
    link.sendall(greeting)
    print(link.recv(4096))
except OSError as error:
    print(error)
"""


def token(manager, host, *options):
    return manager.run("kuntur", "token", host.name, *options).stdout


def join(host, text):
    host.run("kuntur", "join", "--no-systemd", "-", input=text)
    host.start_master()


def publish(manager, path, text):
    file = manager.path(f"/etc/kuntur/pool.d/{path}")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def machines(manager):
    return set(manager.run("condor_status", "-af", "Machine").stdout.split())


def submit(host, user, text):
    printed = host.run("condor_submit", "-terse", "-", user=user, input=text).stdout
    return printed.split()[0]


def attribute(host, job, name):
    return host.run("condor_q", "-allusers", job, "-af", name).stdout.strip()


def start_sleeper(host, user, *lines):
    """A running job, and its machine."""
    job = submit(host, user, "\n".join(["executable=/bin/sleep", "arguments=900", *lines, "queue"]))
    wait_until(lambda: attribute(host, job, "JobStatus") == "2", "the job's start", timeout=120)
    return job, attribute(host, job, "RemoteHost").partition("@")[2]


def sleepers(host):
    listed = (path.read_bytes() for path in host.path("/proc").glob("[0-9]*/cmdline"))
    try:
        return sum(line.endswith(b"\x00900\x00") for line in listed)
    except OSError:  # a process ended meanwhile
        return sleepers(host)


@pytest.fixture(scope="module")
def network(needs_root):
    with Network(["cm", "s2", "w1", "w2", "spare"], users=["ann", "bob"]) as hosts:
        manager = hosts["cm"]
        for name in ("cm", "s2", "w1", "w2"):
            hosts[name].configure(*SETTINGS)
        publish(manager, "00-first.conf", "Founded = true\n")
        manager.run("kuntur", "setup", "--no-systemd")
        manager.start_master()
        manager.wait_until_ready()
        hosts.used_token = token(manager, hosts["w1"])
        join(hosts["w1"], hosts.used_token)
        hosts.shared_token = manager.run("kuntur", "token", "--hosts", 2).stdout
        join(hosts["w2"], hosts.shared_token)
        join(hosts["s2"], token(manager, hosts["s2"], "--submit"))
        for name in ("w1", "w2", "s2"):
            hosts[name].wait_until_ready()
        yield hosts


def test_both_users_sweeps_run_as_their_owners_on_both_workers(network):
    sweeps = {"ann": network["cm"], "bob": network["s2"]}
    for user, host in sweeps.items():
        inputs = f'for n in 0 1 2 3 4 5; do echo "{user} $n" >in.$n; done'
        host.shell(f"cat >job.sh; chmod +x job.sh; {inputs}", user=user, input=JOB)
        submit(host, user, SWEEP)
    used = set()
    for user, host in sweeps.items():
        host.run("condor_wait", "-wait", 200, "sweep.log", user=user)
        for number in range(6):
            result = host.home(user) / f"result.{number}"
            assert result.read_text() == f"{user.upper()} {number}\n"
            assert result.stat().st_uid == network.users.uids[user]
            ran_as, machine = (host.home(user) / f"out.{number}").read_text().split()
            assert ran_as == user
            used.add(machine)
        assert not list(network["w1"].home(user).iterdir())
    assert used == {network["w1"].name, network["w2"].name}


def test_a_worker_with_no_network_and_no_shared_files_gets_a_python_environment(network):
    host = network["s2"]
    wheel = make_wheel(host.home("bob"), "alpha", "1.0")
    wheel.with_name("needs.txt").write_text(f"--no-index\n./{wheel.name}\n")
    job = "executable = alpha\npython_environment = needs.txt\noutput = alpha.out\nlog = alpha.log"
    submit(host, "bob", f"{job}\nqueue")
    host.run("condor_wait", "-wait", 200, "alpha.log", user="bob")
    assert (host.home("bob") / "alpha.out").read_text() == "1.0\n"


def test_a_submit_hosts_metrics_tell_when_the_certificates_expire(network):
    lines = network["s2"].run("kuntur", "metrics", user="bob").stdout.splitlines()
    values = dict(line.rsplit(" ", 1) for line in lines)
    for name in ("authority", "cm.lab.example:9630", "cm.lab.example:9631"):
        expiry = values[f'kuntur_certificate_expiry_timestamp_seconds{{certificate="{name}"}}']
        assert float(expiry) > time.time() + 700 * 86400
    assert values['kuntur_machine_up{machine="w1.lab.example"}'] == "1.0"


def test_a_personal_pool_flocks_here_over_tls_and_gets_slot_users(network):
    manager, guest = network["cm"], network["spare"]
    admission = manager.run("kuntur", "flock", "admit", "desk").stdout
    assert "kuntur flock join" in guest.refusal("kuntur", "join", "--no-systemd", admission)
    settings = "FLOCK_TO = lab\nFLOCK_DELAY = 1\nUID_DOMAIN = lab.example\n"
    guest.shell("cat >pool.conf; kuntur up --cpus 1 --config pool.conf", user="ann", input=settings)
    try:
        guest.run("kuntur", "flock", "join", "lab", admission, user="ann")
        job = "executable=/usr/bin/id\narguments=-un\noutput=who\nlog=log\nrequest_cpus=2\nqueue"
        submit(guest, "ann", job)
        guest.run("condor_wait", "-wait", "120", "log", user="ann")
        assert (guest.home("ann") / "who").read_text().startswith("kuntur-slot")
        shares = guest.run("condor_userprio", "-pool", "lab", "-allusers", user="ann").stdout
        assert "ann@flock.desk" in shares
        manager.run("kuntur", "flock", "revoke", "desk")
        assert "Can't reach pool lab" in guest.refusal("condor_status", "-pool", "lab", user="ann")
    finally:
        guest.run("kuntur", "down", user="ann")


def test_queries_span_submit_hosts(network):
    manager, second = network["cm"], network["s2"]
    held = "executable = /bin/true\nhold = true\nqueue"
    jobs = [
        (manager, "ann", submit(manager, "ann", held)),
        (second, "bob", submit(second, "bob", held)),
    ]

    def owners(*options):
        printed = manager.run("condor_q", *options, "-allusers", "-af", "Owner", user="ann").stdout
        return sorted(printed.split())

    wait_until(lambda: owners("-global") == ["ann", "bob"], "both queues")
    assert owners("-name", second.name) == ["bob"]
    for host, user, job in jobs:
        host.run("condor_rm", job, user=user)


@pytest.mark.parametrize(
    ("port", "greeting", "answer"),
    [(9630, b"PING\r\n", "NOAUTH"), (9631, b"AMQP\0\0\x09\x01", "RabbitMQ")],
)
def test_brokers_speak_only_tls_under_the_pools_authority(network, port, greeting, answer):
    worker = network["w1"]
    worker.path("/run/other.pem").write_text(OTHER_AUTHORITY)

    def probe(authority):
        return worker.run("python", "-c", PROBE, port, authority, greeting.hex()).stdout

    assert answer in probe("/etc/kuntur/authority.pem")
    assert answer not in probe("")
    assert "CERTIFICATE_VERIFY_FAILED" in probe("/run/other.pem")


def test_only_the_two_tls_ports_face_the_network(network):
    listening = [line.split()[3] for line in network["cm"].run("ss", "-Hltn").stdout.splitlines()]
    public = {
        each.rpartition(":")[2] for each in listening if not each.startswith(("127.", "[::1]"))
    }
    assert public == {"9630", "9631"}


def test_brokers_are_not_root_and_users_see_no_secrets(network):
    manager = network["cm"]
    processes = manager.processes()
    for name in ("redis", "rabbitmq", "epmd"):
        assert manager.run("stat", "-c%U", f"/proc/{processes[name][1]}").stdout == "kuntur\n"
    readable = "find /var/lib/kuntur /etc/kuntur -type f -readable 2>/dev/null || true"
    assert sorted(manager.shell(readable, user="bob").stdout.split()) == [
        "/etc/kuntur/authority.pem",
        "/etc/kuntur/condor_config",
        "/etc/kuntur/config.d/test.conf",
        "/etc/kuntur/pool.d/00-first.conf",
        "/var/lib/kuntur/central.json",
    ]
    assert "Only root" in manager.refusal("kuntur", "token", "mine", user="bob")


def test_a_token_works_once_and_not_late_and_only_under_its_authority(network):
    manager, spare = network["cm"], network["spare"]

    def refusal(text):
        return spare.refusal("kuntur", "join", "--no-systemd", text)

    assert "has been used" in refusal(network.used_token)
    for_many = token(manager, spare, "--lifetime", 1, "--hosts", 9)
    brief = JoinToken.parse(token(manager, spare, "--lifetime", 1))
    wait_until(lambda: time.time() > brief.expires + 2, "the token's end")
    assert "has expired" in refusal(str(brief))
    assert "This token" in refusal(str(replace(brief, expires=2**40)))
    fresh = JoinToken.parse(token(manager, spare))
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(str(replace(fresh, authority=OTHER_AUTHORITY)))
    manager.run("kuntur", "revoke", "--may-rejoin", spare.name)
    assert "withdrawn" in refusal(str(fresh))
    assert not spare.path("/etc/kuntur").exists()
    assert "has expired" in refusal(for_many)
    account = JoinToken.parse(for_many).name
    roster = manager.path("/var/lib/kuntur/roster.json")
    wait_until(lambda: account not in roster.read_text(), "the expired token's deletion")
    assert "is in the pool" in manager.refusal("kuntur", "token", network["w1"].name)
    assert "has no host" in manager.refusal("kuntur", "revoke", "w9")


def test_root_manages_a_host_without_variables_and_setup_can_be_repeated(network):
    manager, worker = network["cm"], network["w1"]
    files = [manager.path(p) for p in ("/etc/kuntur/authority.pem", "/var/lib/kuntur/roster.json")]
    before = [file.read_text() for file in files]
    manager.run("kuntur", "setup", "--no-systemd")
    assert [file.read_text() for file in files] == before
    members = manager.run("kuntur", "redis-cli", "smembers", "pool:machines").stdout.split()
    assert sorted(members) == [worker.name, network["w2"].name]
    worker.configure(*SETTINGS, "HasLaser = true", "STARTD_ATTRS = $(STARTD_ATTRS) HasLaser")
    worker.run("condor_reconfig")
    lasers = ("condor_status", "-constraint", "HasLaser", "-af", "Machine")
    wait_until(lambda: worker.name in manager.run(*lasers).stdout, "the new attribute")
    for host in (manager, worker):
        assert "valid until" in host.run("kuntur", "doctor").stdout
    logged = [json.loads(line) for line in manager.master_log().splitlines()]
    assert {"master", "schedd", "negotiator", "redis"} <= {line["daemon"] for line in logged}


def test_central_settings_reach_the_hosts_that_they_are_for(network):
    manager, first, second = network["cm"], network["w1"], network["w2"]
    assert first.run("condor_config_val", "Founded").stdout == "true\n"
    publish(manager, "hosts/spare/slots.conf", TOO_MANY_CORES)
    publish(manager, "10-all.conf", "Room = 1\nNUM_CPUS = 7\n")
    publish(manager, "workers/20-attrs.conf", "STARTD_ATTRS = Room Floor\n")
    own = publish(manager, "hosts/w2/room.conf", "Room = 2\nMEMORY = lots\n")
    assert "hosts/w2/room.conf, line 2" in manager.refusal("condor_reconfig", "-all")
    own.write_text("Room = 2\n")
    assert manager.run("condor_reconfig", "-all").stdout.count('Sent "Reconfig"') == 4
    rooms = ("condor_status", "-constraint", "Room == 2", "-af", "Machine", "TotalCpus")
    wait_until(lambda: manager.run(*rooms).stdout == f"{second.name} 2.0\n", "the new attribute")
    shown = manager.run("condor_config_val", "-name", "w2", "-verbose", "Room").stdout
    assert f"{manager.name}:/etc/kuntur/pool.d/hosts/w2/room.conf, line 1" in shown
    assert "Room = 2" not in first.path("/var/lib/kuntur/central.json").read_text()
    # Only the host can tell that its slots do not fit.
    own.write_text(TOO_MANY_CORES)
    assert "keeps its earlier central settings" in manager.refusal("condor_reconfig", "w2")
    assert second.run("condor_config_val", "Room", user="ann").stdout == "2\n"
    assert "lacks the latest central settings" in second.refusal("kuntur", "doctor")
    own.write_text("Room = 2\n")


def test_only_the_managers_root_reaches_other_hosts(network):
    assert "Only root" in network["cm"].refusal("condor_off", "w1", user="ann")
    assert "Only root" in network["cm"].refusal("condor_config_val", "-n", "w1", "LOG", user="ann")
    assert "central manager" in network["s2"].refusal("condor_off", "-all")
    assert "central manager" in network["w2"].refusal("condor_restart", "w1")


def test_hosts_that_were_away_get_the_settings_but_not_the_order(network):
    manager, cut_off, frozen = network["cm"], network["w1"], network["w2"]
    publish(manager, "hosts/w?/floor.conf", "Floor = 3\n")
    room = ("condor_status", "-af", "Room", "Floor")
    cut_off.shell("kuntur stop; ip link set eth0 down")
    cut_off.master.wait(120)
    cut_off.start_master()
    before = frozen.processes()
    frozen.shell(f"kill -STOP {before['master'][1]}")
    try:
        orders = [
            manager.start(command, "w1", "w2", log=f"/run/{command}")
            for command in ("condor_off", "condor_reconfig")
        ]
        wait_until(
            lambda: cut_off.run(*room, check=False).stdout == "1 undefined\n", "its last copy"
        )
        assert [order.wait(120) for order in orders] == [1, 1]
    finally:
        frozen.master.send_signal(signal.SIGCONT)  # nsenter has stopped too, and passes this on
        cut_off.shell("ip link set eth0 up")
    assert manager.path("/run/condor_off").read_text().count("ERROR: its master did not") == 2
    wait_until(lambda: frozen.run(*room, user="ann").stdout == "2 3\n", "the missed settings")
    wait_until(lambda: cut_off.run(*room).stdout == "1 3\n", "the missed settings")
    cut_off.wait_until_ready()
    assert frozen.processes() == before


def test_a_worker_shows_and_drains_itself(network):
    manager, worker = network["cm"], network["w1"]
    job, _ = start_sleeper(manager, "ann", f'requirements = Machine == "{worker.name}"')
    owner, client, _, shown, _, pid, program = worker.run("condor_who").stdout.split()[7:]
    assert (owner, client, shown, program) == ("ann@lab.example", manager.name, job, "/bin/sleep")
    assert worker.path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"\x00900\x00")
    assert worker.run("condor_who", user="bob").stdout.split()[-2:] == ["-", "-"]
    assert "Only root" in worker.refusal("condor_drain", user="ann")
    worker.run("condor_drain", "-wait", "-reason", "patching")
    status = ("condor_status", "-af", "Machine", "State", "DrainReason")
    assert worker.run(*status, user="bob").stdout == f"{worker.name} Drained patching\n"
    assert (sleepers(worker), attribute(manager, job, "JobStatus")) == (0, "1")
    manager.run("condor_rm", job, user="ann")
    worker.run("condor_drain", "-cancel")
    assert "Unclaimed" in worker.run(*status).stdout


def test_the_manager_restarts_stops_and_starts_the_daemons_of_other_hosts(network):
    manager, worker, second = network["cm"], network["w1"], network["s2"]
    job, _ = start_sleeper(second, "bob", f'requirements = Machine == "{worker.name}"')
    before = worker.processes()["startd"]
    manager.run("condor_restart", "-master", "-constraint", "HasLaser")
    wait_until(lambda: worker.processes().get("startd", before) != before, "the restart")
    worker.wait_until_ready()
    waiting = manager.run("condor_off", "-peaceful", "-startd", "w1").stderr
    assert "once its jobs have left" in waiting
    assert (sleepers(worker), attribute(second, job, "NumJobStarts")) == (1, "1")
    assert manager.run("condor_off", "-all").stdout.count("Kill-All-Daemons") == 4
    wait_until(lambda: second.processes()["schedd"][0] == "off", "the schedd's end")
    assert (worker.processes()["startd"][0], sleepers(worker)) == ("off", 0)
    manager.run("condor_on", "-all")
    wait_until(lambda: attribute(second, job, "NumJobStarts") == "2", "a second run", timeout=120)
    second.run("condor_rm", job, user="bob")
    wait_until(lambda: not sleepers(worker), "the job's end")


def test_a_job_outlives_its_workers_master_but_not_kuntur_stop(network):
    manager, worker = network["cm"], network["w1"]
    job, _ = start_sleeper(manager, "ann", f'requirements = Machine == "{worker.name}"')
    assert "already running" in worker.refusal("kuntur", "master")
    worker.shell(f"kill {worker.processes()['master'][1]}")
    assert worker.master.wait(120) == 0
    assert sleepers(worker) == 1
    worker.start_master()
    worker.wait_until_ready()
    assert (attribute(manager, job, "NumJobStarts"), sleepers(worker)) == ("1", 1)
    assert "were evicted" in worker.run("kuntur", "stop").stdout
    assert (worker.master.wait(120), sleepers(worker)) == (0, 0)
    wait_until(lambda: attribute(manager, job, "JobStatus") == "1", "the eviction")
    manager.run("condor_rm", job, user="ann")
    worker.start_master()
    worker.wait_until_ready()


def test_a_revoked_worker_is_cut_off_for_good_and_its_job_moves(network):
    manager, revoked, other = network["cm"], network["w2"], network["w1"]
    lines = [
        f'requirements = Machine == "{revoked.name}" || NumJobStarts > 0',
        "+JobLeaseDuration = 10",
    ]
    job, machine = start_sleeper(network["s2"], "bob", *lines)
    assert machine == revoked.name
    manager.run("kuntur", "revoke", revoked.name)
    assert machines(manager) == {other.name}
    links = ("ss", "-Htn", "state", "established")
    before = set(revoked.run(*links).stdout.splitlines())
    wait_until(
        lambda: not before & set(revoked.run(*links).stdout.splitlines()), "closed links", 15
    )
    wait_until(lambda: sleepers(other), "the job's move", timeout=120)
    assert not sleepers(revoked)
    network["s2"].run("condor_rm", job, user="bob")


def test_brokers_restart_for_a_new_certificate_and_remember_who_is_in_and_out(network):
    manager, revoked, other = network["cm"], network["w2"], network["w1"]
    job, _ = start_sleeper(network["s2"], "bob")
    identity = manager.path("/var/lib/kuntur/redis/server.pem")
    old = identity.read_text()
    manager.run("kuntur", "renew")
    assert identity.read_text() != old
    assert "logs in to Redis and RabbitMQ" in other.run("kuntur", "doctor").stdout
    assert revoked.refusal("kuntur", "doctor").count("This host was revoked") == 2
    assert attribute(network["s2"], job, "NumJobStarts") == "1"


def test_a_revoked_submit_host_leaves_the_pool(network):
    manager, second = network["cm"], network["s2"]
    manager.run("kuntur", "revoke", second.name)
    assert manager.run("condor_status", "-schedd", "-af", "Name").stdout.split() == [manager.name]
    assert "This host was revoked" in second.refusal("kuntur", "doctor")


def test_a_token_for_many_admits_each_name_once_up_to_its_limit(network):
    manager, revoked, spare = network["cm"], network["w2"], network["spare"]
    joining = ("kuntur", "join", "--no-systemd", network.shared_token)
    assert "was revoked" in revoked.refusal(*joining)
    assert "already has a host" in spare.refusal(*joining, "--name", network["w1"].name.upper())
    manager.run("kuntur", "revoke", "--may-rejoin", revoked.name)
    at_once = [host.start(*joining, log="/run/join.log") for host in (revoked, spare)]
    assert [each.wait(120) for each in at_once] == [0, 1]
    assert "taken none of the central settings" in spare.path("/run/join.log").read_text()
    spare.configure("SLOT_TYPE_1 = cpus=7")
    files = [next(h.path("/var/lib/kuntur/credentials").iterdir()) for h in (revoked, spare)]
    assert [file.name for file in files] == [f"machine.{h.name}.json" for h in (revoked, spare)]
    credentials = files[1].read_text()
    assert "limit of 2" in spare.refusal(*joining, "--name", "third")
    name, roles, used = manager.run("kuntur", "token", "--list").stdout.splitlines()[1].split()[:3]
    assert (roles, used) == ("worker", "2/2")
    manager.run("kuntur", "revoke", name)
    assert "withdrawn" in spare.refusal(*joining, "--name", "third")
    assert "is already in the pool" in spare.run(*joining).stdout
    assert files[1].read_text() == credentials
    spare.start_master()
    spare.wait_until_ready()
    assert spare.run("condor_status", "-af", "Room", "TotalCpus").stdout == "1 7.0\n"
