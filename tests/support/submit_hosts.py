"""A submit host on the `brokers` fixture: a real schedd and shadow, with no machine to run jobs."""

import signal
import subprocess
import sys

import msgspec

from kuntur.deploy.home import Home, write_private
from kuntur.shared.brokers.addresses import NEGOTIATOR_ACCOUNT, submit_account
from kuntur.shared.client import Schedd

from .pool import Pool
from .waiting import wait_until


class SubmitHost(Pool):
    def __init__(self, folder, brokers, name, config=(), is_manager=False):
        super().__init__(folder)
        self.name = name
        self.daemons = {}
        self._home = Home(self.home)
        self._home.create()
        (self.home / "log").mkdir()
        lines = ["LOCAL_DIR = $(CONFIG_ROOT)", f"SCHEDD_NAME = {name}", *config]
        self._home.config.write_text("".join(f"{line}\n" for line in lines))
        accounts = {submit_account(name): brokers.schedd(name)}
        if is_manager:
            accounts[NEGOTIATOR_ACCOUNT] = brokers.negotiator
        for account, credentials in accounts.items():
            write_private(
                self._home.credentials(account), msgspec.json.encode(credentials).decode()
            )

    def start(self):
        credentials = self._home.credentials(submit_account(self.name))
        for kind in ("schedd", "shadow"):
            with (self.home / "log" / f"{kind}.log").open("w") as log:
                command = [sys.executable, "-m", f"kuntur.scheduler.{kind}", credentials]
                self.daemons[kind] = subprocess.Popen(command, env=self.env, stderr=log)
        wait_until(self._is_ready, f"submit host {self.name}")

    def stop(self):
        for daemon in self.daemons.values():
            daemon.send_signal(signal.SIGQUIT)
        for daemon in self.daemons.values():
            daemon.wait()

    def client(self, name=None):
        return Schedd(name, config=self._home.load_config())

    def _is_ready(self):
        for kind, daemon in self.daemons.items():
            assert daemon.poll() is None, self.log(kind)
        schedd = self.log("schedd")
        return '"ready"' in schedd and '"queries.' in schedd and '"ready"' in self.log("shadow")
