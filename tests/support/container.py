"""A Debian system that boots under systemd-nspawn, with no network and this checkout installed."""

import contextlib
import os
import platform
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil

from .needs import check_programs, check_root
from .waiting import wait_until

_CHECKOUT = Path(__file__).resolve().parents[2]
_PATH = f"{sysconfig.get_path('scripts')}:/usr/bin:/bin:/usr/sbin:/sbin"
# python3 brings the libraries that this interpreter needs too.
_PACKAGES = "systemd,dbus,python3,redis-server,rabbitmq-server"


def debian_tree():
    """Installed once, from the mirror that apt uses."""
    tree = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kuntur-tests/debian")
    if not (tree / "complete").exists():
        check_programs("debootstrap", "apt-get")
        shutil.rmtree(tree, ignore_errors=True)
        tree.mkdir(parents=True)
        query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
        mirror = subprocess.check_output(query, text=True).split()[0]
        release = platform.freedesktop_os_release()["VERSION_CODENAME"]
        install = ["debootstrap", "--variant=minbase", f"--include={_PACKAGES}", release]
        subprocess.run([*install, tree, mirror], check=True, env={**os.environ, "PATH": _PATH})
        (tree / "complete").touch()
    return tree


class Container:
    """What it changes is kept in `folder`, so entering it again is a reboot."""

    def __init__(self, folder, hostname, beside=None):
        """It shares the loopback interface of the running container that it is `beside`."""
        check_root()
        check_programs("systemd-nspawn", "unshare", "nsenter")
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._beside = beside
        self._hostname = hostname
        self._tree = debian_tree()

    def __enter__(self):
        self._cgroups = _new_cgroups()
        with (self._folder / "console").open("ab") as console:
            self._nspawn = subprocess.Popen(
                ["unshare", "--mount", "sh", "-ec", "\n".join(self._boot())],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                env={"PATH": _PATH},
            )
        try:
            self._init = wait_until(self._find_init, "the container's systemd")
            wait_until(self._has_booted, "the end of the boot", timeout=300)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._nspawn.send_signal(signal.SIGTERM)  # which asks for an orderly shutdown
        try:
            self._nspawn.wait(240)
        except subprocess.TimeoutExpired:
            self._init.kill()
            self._nspawn.wait()
        for top in self._cgroups:
            for folder, _, _ in os.walk(top, topdown=False):
                os.rmdir(folder)

    def shell(self, script, user="root", check=True):
        home = "/root" if user == "root" else f"/home/{user}"
        enter = ["nsenter", f"--target={self._init.pid}", "--all", "--root", "--wd"]
        variables = ["env", "-i", f"--chdir={home}", f"HOME={home}", f"PATH={_PATH}"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        command = [*enter, *variables, *become, "sh", "-ec", script]
        result = subprocess.run(command, capture_output=True, text=True, timeout=500, input="")
        assert not check or result.returncode == 0, f"{script}:\n{result.stdout}{result.stderr}"
        return result.stdout.strip()

    def _boot(self):
        root, upper, work = (self._folder / name for name in ("root", "upper", "work"))
        yield from (_line("echo $$ >", cgroup / "cgroup.procs") for cgroup in self._cgroups)
        yield "mount -t tmpfs tmpfs /run"
        yield _line("mkdir -p", root, upper, work)
        layers = f"lowerdir={self._tree},upperdir={upper},workdir={work}"
        yield _line("mount -t overlay overlay -o", layers, root)
        yield _line("chmod 755", root / "root")  # the interpreter may lie beneath it
        yield _line(f"echo {self._hostname} >", root / "etc/hostname")
        names, network = self._hostname, "--private-network"
        if self._beside:
            names += f" {self._beside._hostname}"
            network = f"--network-namespace-path=/proc/{self._beside._init.pid}/ns/net"
        yield _line(f"echo 127.0.0.1 {names} localhost >", root / "etc/hosts")
        yield _line("systemctl mask redis-server rabbitmq-server epmd.socket --root", root)
        shared = {Path(sys.base_prefix), Path(sys.prefix), _CHECKOUT} - {Path("/usr")}
        yield _line(
            "exec systemd-nspawn --boot --register=no --keep-unit --link-journal=no --console=pipe",
            network,
            f"--directory={root}",
            *(f"--bind-ro={path}" for path in sorted(shared)),
        )

    def _find_init(self):
        assert self._nspawn.poll() is None, (self._folder / "console").read_text()
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(self._nspawn.pid).children()
            return next((child for child in children if child.name() == "systemd"), None)

    def _has_booted(self):
        return self.shell("systemctl is-system-running", check=False) in ("running", "degraded")


def _new_cgroups():
    """One beneath this process's own in each hierarchy that systemd manages."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = dict(line.split(":", 2)[1:] for line in lines)
    name = f"kuntur-test-{secrets.token_hex(4)}"
    places = [("systemd", "name=systemd"), ("unified", ""), (".", "")]
    parents = [Path(f"/sys/fs/cgroup/{top}{own[key]}") for top, key in places if key in own]
    made = [parent / name for parent in parents if (parent / "cgroup.procs").exists()]
    for folder in made:
        folder.mkdir()
    return made


def _line(code, *words):
    return f"{code} {shlex.join(map(str, words))}"
