"""A personal pool with many enrolled machines and no startd. Run as a program, it is the master.

Its RabbitMQ has one more account, which stands for all the machines.
"""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgspec
from systems import System, environment

from kuntur.deploy.brokers.accounts import MACHINE, VHOST, new_account, rabbitmq_user
from kuntur.deploy.home import ADMIN, Home, write_private
from kuntur.deploy.master.control import read_status
from kuntur.deploy.master.daemon import Master
from kuntur.deploy.personal import lifecycle
from kuntur.deploy.personal.brokers import PrivateBrokers
from kuntur.deploy.personal.lifecycle import PoolPlan, UpOptions, prepare_pool
from kuntur.shared.brokers import addresses
from kuntur.shared.brokers.credentials import BrokerUrl, Credentials
from kuntur.shared.daemon.logs import configure_logging

FLEET = "fleet"
_START_SECONDS = 1200  # RabbitMQ declares two queues for each machine before it listens


class LargePool:
    """The negotiator is not the master's, so that it can be away for a while."""

    def __init__(self, folder, machines):
        self.folder, self.home, self._machines = folder, Home(folder / "home"), machines
        self.negotiator_log = self.home.path / "log" / "negotiator.log"
        own = {"KUNTUR_HOME": str(self.home.path), "CONDOR_CONFIG": str(self.home.config)}
        self.system = System("Kuntur", env=environment(**own))
        self.system.master = os.getpid()

    def __enter__(self):
        self.home.create()
        self.home.lock.touch()
        plan, _ = prepare_pool(self.home, UpOptions(), UpOptions(), print)
        daemons = [daemon for daemon in plan.daemons if daemon[0] in ("schedd", "shadow")]
        plan = plan._replace(machines=self._machines, daemons=daemons)
        plan.write(self.home)
        log = self.home.path / "log" / "master.log"
        master = self._launch([__file__, self.home.path], log)
        try:
            while not ((status := read_status(self.home)) and status.phase == "running"):
                self.system.check(master.poll() is None, f"it did not start:\n{log.read_text()}")
                time.sleep(0.5)
        except BaseException:
            master.terminate()
            raise
        return self

    def __exit__(self, *_):
        lifecycle.down(self.home, print)

    @contextlib.contextmanager
    def negotiator(self):
        credentials = self.home.credentials(addresses.NEGOTIATOR_ACCOUNT)
        words = ["-m", "kuntur.scheduler.negotiator", credentials]
        with self._launch(words, self.negotiator_log) as process:
            try:
                yield process
                self.system.check(process.poll() is None, self.negotiator_log.read_text()[-3000:])
            finally:
                process.terminate()

    def log_every_round(self, negotiator):
        self._configure("NEGOTIATOR.LOG_LEVEL = debug")
        negotiator.send_signal(signal.SIGHUP)

    def _configure(self, line):
        with self.home.config.open("a") as config:
            config.write(f"{line}\n")

    def _launch(self, words, log):
        """In a session of its own, as `kuntur up` and the master start theirs."""
        with log.open("wb") as stream:
            command, env = [sys.executable, *words], self.system.env
            return subprocess.Popen(
                command, cwd=self.folder, env=env, stderr=stream, start_new_session=True
            )


def admit_fleet(home):
    account, file = new_account(MACHINE, FLEET), home.rabbitmq / "definitions.json"
    definitions = json.loads(file.read_text())
    definitions["users"].append(rabbitmq_user(account, "impersonator"))
    rights = {"configure": "^$", "write": f"^{addresses.TO_SHADOWS}$", "read": r"^startd\."}
    definitions["permissions"].append({"user": account.user, "vhost": VHOST, **rights})
    write_private(file, json.dumps(definitions))
    amqp = BrokerUrl.parse(Credentials.read(home.credentials(addresses.NEGOTIATOR_ACCOUNT)).amqp)
    amqp = amqp._replace(user=account.user, password=account.password)
    credentials = Credentials(FLEET, str(amqp), Credentials.read(home.credentials(ADMIN)).collector)
    write_private(home.credentials(FLEET), msgspec.json.encode(credentials).decode())


class _PatientMaster(Master):
    async def _start(self):
        await self._supervisor.start(_START_SECONDS)


async def main(home):
    plan = PoolPlan.read(home)
    brokers = PrivateBrokers(home, plan)

    def write_files():
        brokers.write_files()
        admit_fleet(home)

    return await _PatientMaster(home, brokers.servers, plan.daemons, write_files).run()


if __name__ == "__main__":
    configure_logging("master")
    sys.exit(asyncio.run(main(Home(Path(sys.argv[1])))))
