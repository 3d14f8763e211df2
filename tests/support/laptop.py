"""A client whose files its host cannot see, and whose Python lacks what only Linux has."""

import os
import subprocess
import sysconfig
from pathlib import Path

from .bindings import MODULES
from .needs import check_programs, check_root

_NOT_LINUX = Path(__file__).with_name("not_linux")


class Laptop:
    """`with Laptop(folder, sshd) as laptop:`. `folder` is empty outside its mount namespace."""

    def __init__(self, folder, sshd, host="submit"):
        self._top = Path(folder)
        self._top.mkdir(exist_ok=True)
        self.cwd = self._top / "work"
        self.env = {
            "HOME": str(self._top),
            "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
            "PYTHONPATH": f"{_NOT_LINUX}:{MODULES}",
            "KUNTUR_HOST": host,
            **sshd.client_env,
        }

    def __enter__(self):
        check_root()
        check_programs("unshare", "nsenter")
        script = 'mount -t tmpfs tmpfs "$0"; mkdir "$0/work" "$0/tmp"; echo ready; exec cat'
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation", "private", "sh", "-ec", script, self._top],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n", "cannot make a mount namespace"
        self.env["TMPDIR"] = str(self._top / "tmp")
        self._started = []
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.communicate()
        self._holder.communicate()

    def __truediv__(self, name):
        """The path by which a test reaches a file of the working folder."""
        return Path(f"/proc/{self._holder.pid}/root{self.cwd}", name)

    def write(self, name, text, mode=0o644):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_text(text)
        (self / name).chmod(mode)

    def start(self, *command, **variables):
        enter = ["nsenter", f"--mount=/proc/{self._holder.pid}/ns/mnt", "env", f"-C{self.cwd}"]
        pipe = subprocess.PIPE
        self._started.append(
            subprocess.Popen(
                [*enter, *map(str, command)],
                env=self.env | variables,
                stdin=subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                text=True,
            )
        )
        return self._started[-1]

    def run(self, *command, check=True, **variables):
        process = self.start(*command, **variables)
        out, err = process.communicate(timeout=200)
        assert not check or process.returncode == 0, f"{command}:\n{out}{err}"
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def submit(self, text, *options, **variables):
        self.write("job.sub", text)
        printed = self.run("condor_submit", "-terse", *options, "job.sub", **variables).stdout
        return int(printed.partition(".")[0])
