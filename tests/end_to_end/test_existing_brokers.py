"""A pool on somebody else's Redis, with Sentinel and a replica, and RabbitMQ."""

import json
import os
from datetime import UTC, datetime

import pytest
from support.network import Network
from support.waiting import wait_until

from kuntur.deploy.brokers.certificates import new_authority, new_server, to_pem
from kuntur.deploy.brokers.programs import find_rabbitmq

pytestmark = pytest.mark.timeout(900)

SERVER = "db.lab.example"
PRIMARY, REPLICA, SENTINEL = 7001, 7002, 7003
TLS = """
port 0
tls-auth-clients no
tls-replication yes
tls-cert-file /run/server.pem
tls-key-file /run/server.pem
tls-ca-cert-file /run/ca.pem
"""
REDIS = f"""
{TLS}
appendonly yes
appendfsync always
requirepass hush
masterauth hush
replica-announce-ip {SERVER}
"""
WATCH = f"""
{TLS}
protected-mode no
sentinel resolve-hostnames yes
sentinel announce-hostnames yes
sentinel monitor jobs {SERVER} {PRIMARY} 1
sentinel auth-pass jobs hush
"""
RABBITMQ = """
listeners.tcp = none
listeners.ssl.1 = 5671
ssl_options.certfile = /run/server.pem
ssl_options.keyfile = /run/server.pem
management.ssl.port = 15671
management.ssl.certfile = /run/server.pem
management.ssl.keyfile = /run/server.pem
default_user = boss
default_pass = hush
"""
QUEUES = f"""
import base64, ssl, urllib.request
request = urllib.request.Request("https://{SERVER}:15671/api/definitions/batch")
request.add_header("Authorization", "Basic " + base64.b64encode(b"boss:hush").decode())
context = ssl.create_default_context(cafile="/run/ca.pem")
print(urllib.request.urlopen(request, context=context).read().decode())
"""
JOB = """
executable = /bin/cat
arguments = /proc/sys/kernel/hostname
output = out
log = log
queue
"""
OPTIONS = [
    *("--no-systemd", "--authority", "/run/ca.pem"),
    *("--redis", f"rediss+sentinel://default:hush@{SERVER}:{SENTINEL}/jobs"),
    # One node under two of its names stands for a cluster.
    *("--rabbitmq", f"amqps://boss:hush@{SERVER},db/batch"),
]


def ask(host, port, *command):
    login = () if port == SENTINEL else ("--no-auth-warning", "-a", "hush")
    options = ("--tls", "--cacert", "/run/ca.pem", "-h", SERVER, "-p", port, *login)
    return host.run("redis-cli", *options, *command, check=False).stdout


def start_redis(host, port, text, *options):
    folder = f"/run/{port}"
    if not host.path(folder).exists():
        host.path(folder).mkdir()
        host.path(f"{folder}/redis.conf").write_text(f"{text}\ntls-port {port}\ndir {folder}\n")
    process = host.start("redis-server", f"{folder}/redis.conf", *options, log=f"{folder}/log")
    wait_until(lambda: "PONG" in ask(host, port, "ping"), f"Redis on port {port}")
    return process


def start_rabbitmq(host, program):
    host.path("/run/rabbitmq.conf").write_text(RABBITMQ)
    host.path("/run/plugins").write_text("[rabbitmq_management].")
    files = {"CONFIG_FILE": "rabbitmq.conf", "ENABLED_PLUGINS_FILE": "plugins", "LOG_BASE": "log"}
    variables = [f"RABBITMQ_{name}=/run/{file}" for name, file in files.items()]
    host.start(
        "env", *variables, "RABBITMQ_MNESIA_BASE=/run/data", program, log="/run/rabbitmq.log"
    )


@pytest.fixture(scope="module")
def network(needs_root):
    rabbitmq = find_rabbitmq(f"{os.defpath}:/usr/sbin")
    with Network(["db", "cm", "w1"], users=["ann"]) as hosts:
        database, authority = hosts["db"], new_authority(datetime.now(UTC))
        server = new_server(authority, [SERVER, "db"], datetime.now(UTC))
        server.write(database.path("/run/server.pem"))
        for name in ("db", "cm", "w1"):
            hosts[name].path("/run/ca.pem").write_text(to_pem([authority.certificate]))
        start_rabbitmq(database, rabbitmq.server)
        start_redis(database, PRIMARY, REDIS)
        hosts.replica = start_redis(database, REPLICA, f"{REDIS}\nreplicaof {SERVER} {PRIMARY}")
        wait_until(lambda: "slave0" in ask(database, PRIMARY, "info", "replication"), "a replica")
        start_redis(database, SENTINEL, WATCH, "--sentinel")
        wait_until(lambda: str(REPLICA) in ask(database, SENTINEL, "sentinel", "replicas", "jobs"))
        log = database.path("/run/rabbitmq.log")
        wait_until(lambda: "completed with" in log.read_text(), "RabbitMQ", timeout=300)
        yield hosts


def test_a_pool_runs_on_existing_brokers_and_tells_every_node(network):
    database, manager, worker = network["db"], network["cm"], network["w1"]
    wrong = [option.replace("boss:hush", "boss:wrong") for option in OPTIONS]
    assert "another password" in manager.refusal("kuntur", "setup", *wrong)
    manager.run("kuntur", "setup", *OPTIONS)
    assert "already have accounts named" in database.refusal("kuntur", "setup", *OPTIONS)
    manager.start_master()
    worker.run("kuntur", "join", "--no-systemd", manager.run("kuntur", "token", worker.name).stdout)
    worker.start_master()
    manager.wait_until_ready()
    assert set(manager.processes()) == {"master", "schedd", "shadow", "negotiator"}
    manager.shell("condor_submit -; condor_wait -wait 200 log", user="ann", input=JOB)
    assert (manager.home("ann") / "out").read_text().strip() == worker.name
    assert (
        manager.run("kuntur", "redis-cli", "smembers", "pool:machines").stdout.strip()
        == worker.name
    )
    queues = json.loads(manager.run("python", "-c", QUEUES).stdout)["queues"]
    assert {queue["arguments"]["x-queue-type"] for queue in queues} == {"quorum"}

    # A node that misses a revocation had saved the account, and is told later.
    account = f"machine.{worker.name}"
    ask(database, REPLICA, "shutdown")
    network.replica.wait()
    assert "When that node is back" in manager.run("kuntur", "revoke", worker.name).stderr
    assert account not in ask(database, PRIMARY, "acl", "users")
    assert worker.name not in manager.run("python", "-c", QUEUES).stdout
    start_redis(database, REPLICA, REDIS)
    assert account in ask(database, REPLICA, "acl", "users")
    manager.run("kuntur", "setup", "--no-systemd")
    assert account not in ask(database, REPLICA, "acl", "users")
    manager.run("kuntur", "doctor")
