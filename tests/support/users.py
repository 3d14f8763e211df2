"""Temporary Unix users, who exist only in a mount namespace that the test makes.

There /etc is an overlay, so `useradd` leaves the host's accounts alone, and this interpreter,
checkout and brokers can be reached by everyone even if they lie beneath a private folder such
as /root.
"""

import os
import secrets
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from kuntur.shared.system.user_cache import user_cache

from .needs import check_programs, check_root

_CHECKOUT = Path(__file__).resolve().parents[2]
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


class Users:
    """`with Users("ann", "bob") as users:`. Commands must go through `command` to see them."""

    def __init__(self, *names):
        self._names = names
        # Far above any real account, and apart from those of a test that runs beside this one.
        self._next_uid = 1_000_000 + 1000 * secrets.randbelow(100_000)
        self.uids = {}

    def __enter__(self):
        check_root()
        check_programs("unshare", "nsenter", "setpriv", "useradd")
        # Not beneath pytest's own folder, which only root may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="kuntur-users-", dir="/tmp"))
        self.folder.chmod(0o755)
        script = "\n".join([*_mounts(self.folder / "mounts"), "echo ready", "exec cat"])
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation", "private", "sh", "-ec", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        try:
            assert self._holder.stdout.readline() == b"ready\n", "cannot make a mount namespace"
            for name in self._names:
                self.add(name)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._holder.communicate()
        shutil.rmtree(self.folder)

    def add(self, name, uid=None):
        """A user with a group of their own, and a home that nobody else may enter."""
        self._next_uid += 1
        uid = self.uids[name] = uid or self._next_uid
        home = self.home(name)
        home.mkdir(mode=0o700)
        os.chown(home, uid, uid)
        limits = [f"-K{kind}_MAX={2**30}" for kind in ("UID", "GID")]
        add = ["useradd", "--no-log-init", "-M", "-U", *limits, f"-u{uid}", f"-d{home}", name]
        subprocess.run(self.command(add), check=True, env={"PATH": _PATH}, capture_output=True)

    def home(self, name):
        return self.folder / name

    def command(self, words, user="root", cwd="/"):
        """The command line that runs `words` in the namespace, as `user`."""
        enter = ["nsenter", f"--mount=/proc/{self._holder.pid}/ns/mnt", "env", f"--chdir={cwd}"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        return [*enter, *(become if user != "root" else ()), *map(str, words)]


def _mounts(stage):
    yield _line("mkdir", stage)
    yield _line("mount", "-t", "tmpfs", "-o", "mode=700", "tmpfs", stage)
    yield _line("mkdir", "-m", "755", stage / "etc", stage / "work")
    layers = f"lowerdir=/etc,upperdir={stage}/etc,workdir={stage}/work"
    yield _line("mount", "-t", "overlay", "-o", layers, "overlay", "/etc")
    # A private folder is covered by an empty one that shows only what the tests need of it.
    user_cache().mkdir(parents=True, exist_ok=True)  # it may hold the brokers
    needed = sorted(
        {Path(p).resolve() for p in (sys.base_prefix, sys.prefix, _CHECKOUT, user_cache())}
    )
    hidden = {path: cover for path in needed if (cover := _private_above(path))}
    for number, path in enumerate(hidden):
        yield _line("mkdir", stage / str(number))
        yield _line("mount", "--bind", path, stage / str(number))
    for cover in set(hidden.values()):
        yield _line("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", cover)
    for number, path in enumerate(hidden):
        yield "umask 022; " + _line("mkdir", "-p", path)
        yield _line("mount", "--bind", stage / str(number), path)


def _private_above(path):
    closed = (each for each in reversed(path.parents) if not each.stat().st_mode & stat.S_IXOTH)
    return next(closed, None)


def _line(*words):
    return shlex.join(map(str, words))
