"""Hosts that are namespaces: each has its own address, processes, /etc, /var/lib and homes.

They are joined by a bridge in one more namespace, so nothing listens on the real host.
"""

import contextlib
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

from .needs import check_programs
from .users import Users
from .waiting import wait_until

DOMAIN = "lab.example"
_PATH = f"{sysconfig.get_path('scripts')}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_COMMAND_SECONDS = 300


class Network:
    """`with Network(["cm", "w1"], users=["ann"]) as network:`, then `network["cm"].run(...)`."""

    def __init__(self, names, users=()):
        self._addresses = {name: f"10.9.0.{number}" for number, name in enumerate(names, 1)}
        self.users = Users(*users)
        self._hosts = {}
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        # The hosts can neither fetch the brokers nor see a user's cache of them.
        check_programs("ip", "ss", "bash", "redis-server", "rabbitmq-server")
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.users)
            switch = stack.enter_context(Host("switch", self.users, {}))
            switch.shell("ip link add lan type bridge; ip link set lan up")
            for name, address in self._addresses.items():
                host = stack.enter_context(Host(name, self.users, self._addresses))
                cable = f"ip link add {name} type veth peer name eth0 netns {host.pid}"
                plug = f"{cable}; ip link set {name} master lan up"
                enter = ["nsenter", f"--net=/proc/{switch.pid}/ns/net", "sh", "-ec", plug]
                subprocess.run(enter, check=True, env={"PATH": _PATH})
                host.shell(f"ip address add {address}/24 dev eth0; ip link set eth0 up")
                self._hosts[name] = host
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def __getitem__(self, name):
        return self._hosts[name]


class Host:
    def __init__(self, name, users, addresses):
        self.name = f"{name}.{DOMAIN}"
        self._users = users
        self._addresses = addresses
        self._started = []
        self.master = None

    def __enter__(self):
        # When this shell, the first process of its namespace, ends, the kernel kills all others.
        script = "\n".join([*self._boot(), "echo ready", "read -r _ || true"])
        unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc"]
        self._holder = subprocess.Popen(
            self._users.command([*unshare, "bash", "-ec", script]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": _PATH},
        )
        assert self._holder.stdout.readline() == b"ready\n", f"cannot make the host {self.name}"
        self.pid = self._holder.pid
        return self

    def __exit__(self, *_):
        self._holder.communicate()
        for process in self._started:
            process.wait()

    def path(self, path):
        """Where a test finds one of this host's files."""
        return Path(f"/proc/{self.pid}/root{path}")

    def home(self, user):
        return self.path(self._users.home(user))

    def run(self, *words, user="root", input="", check=True):
        """Run a command to its end, in the user's home, with no variable that names a pool."""
        result = subprocess.run(
            self._command(words, user),
            input=input,
            capture_output=True,
            text=True,
            timeout=_COMMAND_SECONDS,
        )
        assert not check or result.returncode == 0, f"{words}:\n{result.stdout}{result.stderr}"
        return result

    def refusal(self, *words, **options):
        """What a command that must fail says."""
        result = self.run(*words, check=False, **options)
        assert result.returncode == 1, f"{words}:\n{result.stdout}{result.stderr}"
        assert "Traceback" not in result.stderr
        return result.stdout + result.stderr

    def shell(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    def start(self, *words, log):
        with self.path(log).open("ab") as stream:
            command = self._command(words, "root")
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
            )
        self._started.append(process)
        return process

    def configure(self, *lines):
        folder = self.path("/etc/kuntur/config.d")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "test.conf").write_text("".join(f"{line}\n" for line in lines))

    def start_master(self):
        self.master = self.start("kuntur", "master", log="/run/master.log")

    def master_log(self):
        return self.path("/run/master.log").read_text()

    def processes(self):
        """The state and the process id of each, by name."""
        rows = self.run("kuntur", "ps", check=False).stdout.splitlines()[1:]
        return {name: (state, pid) for pid, state, name in map(str.split, rows)}

    def wait_until_ready(self):
        def is_ready():
            assert self.master.poll() is None, self.master_log()
            status = self.path("/var/lib/kuntur/master.json")
            text = status.read_text() if status.exists() else ""
            return '"phase": "running"' in text and '"ready": false' not in text

        wait_until(is_ready, f"the daemons of {self.name}", timeout=_COMMAND_SECONDS)

    def _command(self, words, user):
        kinds = {"mount": "mnt", "net": "net", "uts": "uts", "pid": "pid_for_children"}
        enter = [f"--{kind}=/proc/{self.pid}/ns/{file}" for kind, file in kinds.items()]
        home = "/run" if user == "root" else self._users.home(user)
        variables = ["env", "-i", f"--chdir={home}", f"HOME={home}", f"PATH={_PATH}"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        return ["nsenter", *enter, *variables, *become, *map(str, words)]

    def _boot(self):
        # With no cgroups to be seen, none is left behind.
        for folder in ("/run", "/var/lib", "/var/cache", "/sys/fs/cgroup"):
            yield f"mount -t tmpfs -o mode=755 tmpfs {folder}"
        yield "mkdir /run/etc /run/work"
        yield "mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work overlay /etc"
        yield "rm -rf /etc/kuntur /etc/hosts /etc/resolv.conf"
        for user, uid in self._users.uids.items():
            home = shlex.quote(os.fspath(self._users.home(user)))
            yield f"mount -t tmpfs -o mode=700,uid={uid},gid={uid} tmpfs {home}"
        yield "echo 127.0.0.1 localhost >/etc/hosts"
        for name, address in self._addresses.items():
            yield f"echo {address} {name}.{DOMAIN} {name} >>/etc/hosts"
        yield f"echo {self.name} >/proc/sys/kernel/hostname; ip link set lo up"
