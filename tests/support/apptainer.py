"""Apptainer from conda-forge, and an image made of this host's own programs."""

import re
import shutil
import subprocess

from kuntur.worker.universes.container import search_path

from .conda_programs import installed


def installed_apptainer():
    return installed("apptainer", "apptainer >=1.3,<2")


def build_images(apptainer, folder):
    """Makes `root`, and `image.sif` of it. /etc/image tells them from the host."""
    root = folder / "root"
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp"):
        (root / name).mkdir(parents=True)
    (root / "etc/image").write_text("inside\n")
    for program in ("/bin/sh", "/bin/cat", "/bin/sleep"):
        libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
        for path in (program, *libraries):
            (copy := root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    env = {"PATH": search_path(str(apptainer)), "APPTAINER_CONFIGDIR": str(folder)}
    build = [apptainer, "--silent", "build", "--disable-cache", "image.sif", "root"]
    subprocess.run(build, cwd=folder, env=env, check=True)
