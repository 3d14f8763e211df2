"""A real sshd on loopback, with settings, keys and a port of its own."""

import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import psutil

from .needs import check_programs
from .waiting import wait_until


class Sshd:
    """`with Sshd(folder, env={"PATH": ...}) as sshd:`, then run a client with `sshd.client_env`.

    Whatever host the client names, it reaches this server, and `key` opens every account. Each
    login gets `env`, with an empty `home` as HOME unless that names another. `wrap` changes the
    server's command line; `Users.command` lets temporary users log in. `settings` are lines for
    sshd_config, which win over those below.
    """

    def __init__(self, folder, env=None, wrap=list, settings=()):
        self.folder = Path(folder)
        self.home, self.key = self.folder / "home", self.folder / "key"
        self.home.mkdir(parents=True, exist_ok=True)
        self._env = {"HOME": self.home, **(env or {})}
        self._wrap, self._settings = wrap, settings
        self._log = self.folder / "sshd.log"
        with socket.create_server(("127.0.0.1", 0)) as trial:
            self.port = trial.getsockname()[1]
        self.command = ["ssh", "-F", str(self.folder / "ssh_config")]
        self.client_env = {"KUNTUR_SSH": shlex.join(self.command)}

    def __enter__(self):
        check_programs("sshd", "ssh", "ssh-keygen")
        self._write_files()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)  # where it confines its children
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        words = [program, "-D", "-f", self.folder / "sshd_config", "-E", self._log]
        self._log.touch()
        earlier = self.log().count("Server listening")
        self._server = subprocess.Popen(self._wrap(words), stdin=subprocess.DEVNULL)
        wait_until(
            lambda: self.log().count("Server listening") > earlier or self._server.poll(), "sshd"
        )
        assert self._server.poll() is None, self.log()

    def stop(self):
        if self._server.poll() is None:
            self.drop_connections()
            self._server.terminate()
            self._server.wait()

    def drop_connections(self):
        """Cut every session, as a failing network would. What they ran is left to notice."""
        for process in psutil.Process(self._server.pid).children(recursive=True):
            try:
                if process.name().startswith("sshd"):
                    process.kill()
            except psutil.NoSuchProcess:
                pass

    def log(self):
        return self._log.read_text()

    def logins(self):
        return self.log().count("Accepted ")

    def _write_files(self):
        host_key = self.folder / "host_key"
        for key in (self.key, host_key):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        (self.folder / "known_hosts").write_text(f"test {Path(f'{host_key}.pub').read_text()}")
        server = [
            *self._settings,
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {host_key}",
            # Read as root, so that the folder need not be open to the user who logs in.
            f"AuthorizedKeysCommand /bin/cat {self.key}.pub",
            f"AuthorizedKeysCommandUser {psutil.Process().username()}",
            "AuthorizedKeysFile none",
            "PidFile none",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitUserRC no",
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in self._env.items()),
        ]
        client = [
            "Hostname 127.0.0.1",
            f"Port {self.port}",
            f"IdentityFile {self.key}",
            "IdentitiesOnly yes",
            "IdentityAgent none",
            "HostKeyAlias test",
            f"UserKnownHostsFile {self.folder / 'known_hosts'}",
            "KexAlgorithms curve25519-sha256",  # the default costs several times the CPU
            "BatchMode yes",
        ]
        for name, lines in (("sshd_config", server), ("ssh_config", client)):
            (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
