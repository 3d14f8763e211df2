"""Brokers as a site brings them, with TLS on loopback: a RabbitMQ cluster, and Redis Sentinel."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
from datetime import UTC, datetime
from functools import partial

import redis

from kuntur.deploy.brokers.accounts import BROKER_CONFIG, new_account, redis_acl
from kuntur.deploy.brokers.certificates import new_authority, new_server, to_pem
from kuntur.deploy.brokers.programs import LOOPBACK, Hosting
from kuntur.deploy.brokers.rabbitmq import ManagementApi, RabbitAccounts, RabbitServer, reserve_port
from kuntur.deploy.home import ADMIN

from .waiting import wait_until

SERVICE = "kuntur"


class Services:
    """Their ports, certificate and processes."""

    def __init__(self, folder):
        self.folder = folder
        self.admin = new_account(ADMIN)
        self.login = f"{self.admin.user}:{self.admin.password}"
        self.authority, self.identity = folder / "authority.pem", folder / "server.pem"
        now = datetime.now(UTC)
        authority = new_authority(now)
        self.authority.write_text(to_pem([authority.certificate]))
        new_server(authority, [LOOPBACK], now).write(self.identity)
        self.processes = {}
        self._held = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)
        for holder in self._held:
            holder.close()

    def port(self):
        self._held.append(reserve_port())
        return self._held[-1].getsockname()[1]

    def start(self, name, command, folder, environment=None):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, name):
        process = self.processes.pop(name)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class RabbitCluster:
    def __init__(self, services, programs, size=3):
        self._services = services
        self.nodes = [f"rabbit{number}@localhost" for number in range(size)]
        ports = [(services.port(), services.port()) for _ in self.nodes]
        servers = ",".join(f"{LOOPBACK}:{amqp}" for amqp, _ in ports)
        self.url = f"amqps://{services.login}@{servers}/kuntur"
        self.apis = [f"https://{LOOPBACK}:{api}" for _, api in ports]
        self._accounts = RabbitAccounts(self.url, self.apis, str(services.authority))
        self._epmd = str(services.port())
        epmd = [f"{programs.erlang}/epmd", "-address", LOOPBACK, "-port", self._epmd]
        services.start("epmd", epmd, services.folder)
        # The first goes ahead: nodes that all boot together may give up on finding each other.
        for node, (amqp, api) in zip(self.nodes, ports, strict=True):
            self._start(node, programs, amqp, api)
            wait_until(partial(_listens, ports[0][0]), "the first node to boot", timeout=300)
        wait_until(lambda: all(_listens(amqp) for amqp, _ in ports), "the nodes", timeout=300)
        wait_until(lambda: len(self.ask("nodes")) == size, "the cluster to form")

    def ask(self, *path):
        return asyncio.run(self._accounts._call("GET", *path))

    def _start(self, node, programs, amqp, api):
        services, folder = self._services, self._services.folder / node
        hosting = Hosting(identity=services.identity)
        server = RabbitServer(folder, programs, hosting, amqp, ManagementApi(services.admin, api))
        server.write_files([])
        (folder / ".erlang.cookie").write_text(services.admin.password)
        config = folder / "rabbitmq.conf"
        text = config.read_text().replace(f"ssl.1 = {amqp}", f"ssl.1 = {LOOPBACK}:{amqp}")
        lines = [
            *(line for line in text.splitlines() if ".disable_" not in line),  # to see leaders
            "cluster_formation.peer_discovery_backend = classic_config",
            *(
                f"cluster_formation.classic_config.nodes.{n} = {e}"
                for n, e in enumerate(self.nodes)
            ),
        ]
        config.write_text("\n".join(lines) + "\n")
        _, service = server.services(services.folder)
        own = {
            "RABBITMQ_NODENAME": node,
            "RABBITMQ_DIST_PORT": str(services.port()),
            "ERL_EPMD_PORT": self._epmd,
        }
        services.start(node, service.command, folder, {**service.environment, **own})


class SentinelRedis:
    """A primary, its replica and a Sentinel. The two servers are known by their ports."""

    def __init__(self, services, programs):
        self._services = services
        self._program = programs.server
        self._copier = new_account(ADMIN)._replace(user="copier")
        self.primary, self.replica, self._sentinel = (services.port() for _ in range(3))
        # The first Sentinel is one that is down.
        sentinels = f"{LOOPBACK}:{services.port()},{LOOPBACK}:{self._sentinel}"
        self.url = (
            f"rediss+sentinel://{services.login}@{sentinels}/{SERVICE}"
            f"?sentinel_user={services.admin.user}&sentinel_password={services.admin.password}"
        )
        for port in (self.primary, self.replica):
            (services.folder / f"redis{port}").mkdir()
            acl = redis_acl([services.admin, self._copier])
            (services.folder / f"redis{port}" / "users.acl").write_text(acl)
        self._start(self.primary)
        self.revive()
        self._start_sentinel()

    def ask(self, port, *command):
        """None if the server does not answer."""
        admin = self._services.admin
        with (
            contextlib.suppress(redis.ConnectionError, redis.TimeoutError),
            redis.Redis(
                LOOPBACK,
                port,
                username=admin.user,
                password=admin.password,
                ssl=True,
                ssl_ca_certs=str(self._services.authority),
                decode_responses=True,
                protocol=2,
                retry=None,
            ) as client,
        ):
            return client.execute_command(*command)

    def cut_replication(self):
        """The replica has all that was written so far, and gets nothing more."""
        self._wait_for_replica()
        self.ask(self.primary, "ACL SETUSER", "copier", "off")
        self.ask(self.primary, "CLIENT KILL", "TYPE", "replica")

    def mend_replication(self):
        self.ask(self.primary, "ACL SETUSER", "copier", "on")

    def fail_over(self, how):
        """Send the primary a signal, and return once Sentinel has replaced it."""
        self._services.processes[f"redis{self.primary}"].send_signal(how)
        question = (self._sentinel, "SENTINEL MASTER", SERVICE)
        wait_until(lambda: (self.ask(*question) or {}).get("port") == self.replica, "a failover")
        self.primary, self.replica = self.replica, self.primary

    def revive(self):
        """Start the server that is not the primary afresh, as its replica."""
        if f"redis{self.replica}" in self._services.processes:
            self._services.kill(f"redis{self.replica}")
        self._start(self.replica, f"replicaof {LOOPBACK} {self.primary}")
        self._wait_for_replica()
        if "sentinel" in self._services.processes:
            self._wait_for_sentinel()

    def _wait_for_replica(self):
        mark = os.urandom(8).hex()
        wait_until(lambda: self.ask(self.primary, "SET", "mark", mark), "the primary")
        wait_until(lambda: self.ask(self.replica, "GET", "mark") == mark, "the replica")

    def _wait_for_sentinel(self):
        def has_a_candidate():
            replicas = self.ask(self._sentinel, "SENTINEL SLAVES", SERVICE) or []
            return [each["flags"] for each in replicas if each["runid"]] == ["slave"]

        wait_until(has_a_candidate, "Sentinel to see the replica")

    def _start(self, port, *lines):
        self._launch(
            f"redis{port}",
            port,
            (BROKER_CONFIG / "redis.conf").read_text(),
            "aclfile users.acl",
            "repl-diskless-sync-delay 0",
            "masteruser copier",
            f"masterauth {self._copier.password}",
            *lines,
        )

    def _start_sentinel(self):
        admin = self._services.admin
        (self._services.folder / "sentinel").mkdir()
        self._launch(
            "sentinel",
            self._sentinel,
            f"user {admin.user} on >{admin.password} allcommands allchannels",
            "user default off",
            f"sentinel monitor {SERVICE} {LOOPBACK} {self.primary} 1",
            f"sentinel auth-user {SERVICE} {admin.user}",
            f"sentinel auth-pass {SERVICE} {admin.password}",
            # A replica that has been cut off for ten times this long is not promoted.
            f"sentinel down-after-milliseconds {SERVICE} 4000",
            f"sentinel failover-timeout {SERVICE} 10000",
        )
        self._wait_for_sentinel()

    def _launch(self, name, port, *lines):
        services = self._services
        tls = [
            f"bind {LOOPBACK}",
            "port 0",
            f"tls-port {port}",
            "tls-auth-clients no",
            "tls-replication yes",
            f'tls-cert-file "{services.identity}"',
            f'tls-key-file "{services.identity}"',
            f'tls-ca-cert-file "{services.authority}"',
        ]
        config = services.folder / name / "redis.conf"
        config.write_text("\n".join([*tls, *lines, ""]))
        mode = ["--sentinel"] if name == "sentinel" else []
        services.start(name, [self._program, config, *mode], config.parent)
