"""Programs that tests get from conda-forge, once for each host."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

from kuntur.deploy.brokers import conda
from kuntur.shared.system.user_cache import user_cache

from .needs import need


def installed(program, package):
    if found := shutil.which(program):
        return Path(found)
    prefix = user_cache() / f"test-{program}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run([sys.executable, "-P", "-m", conda.__name__, prefix, package])
            need((prefix / "bin" / program).exists(), f"{package} from conda-forge")
            (prefix / "complete").touch()
    return prefix / "bin" / program
