"""A criu that works on this kernel."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

from .needs import check_root, need

_FETCH = Path(__file__).parents[2] / ".ci" / "fetch-criu"


def need_criu():
    check_root()
    fetched = _fetch() if shutil.which("apt-get") else None
    need(fetched and fetched.returncode == 0, f"criu from {_FETCH}: {fetched and fetched.stderr}")
    return fetched.stdout.strip()


@cache
def _fetch():
    return subprocess.run([_FETCH], capture_output=True, text=True, check=False, timeout=600)
