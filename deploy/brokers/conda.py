"""Installs Redis and RabbitMQ from conda-forge into the user's cache, once.

`python -m kuntur.deploy.brokers.conda PREFIX PACKAGE...` installs any packages.
"""

import asyncio
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ...shared.system.user_cache import user_cache
from ...shared.version import RATTLER
from ..home import PoolError, Say, locked

_BROKERS = ["redis-server >=7,<9", "rabbitmq-server >=3.10,<5"]
_FAILED = (
    "Could not install Redis and RabbitMQ. Check the network. "
    "Or install them yourself, on Debian with: apt install redis-server rabbitmq-server"
)


def installed_brokers(say: Say, cache: Path | None = None) -> Path:
    """The conda environment that has both brokers. It is installed on first use."""
    cache = cache or user_cache()
    prefix = cache / f"brokers-{os.uname().machine}"
    # An environment holds its own path and cannot be renamed into place, so a file marks it done.
    complete = prefix / "complete"
    if complete.exists():
        return prefix
    if not re.fullmatch(r"[\w/.+@,=-]+", str(prefix)):
        raise PoolError(
            f"RabbitMQ's scripts cannot run from {prefix}. "
            "Set XDG_CACHE_HOME to a folder with no spaces or shell characters in its path."
        )
    cache.mkdir(parents=True, exist_ok=True)
    with locked(cache / "lock", lambda: say("Waiting for another installation of the brokers...")):
        if not complete.exists():
            say(f"Installing Redis and RabbitMQ from conda-forge into {prefix} (only this once)...")
            shutil.rmtree(prefix, ignore_errors=True)
            # In a process of its own, so that rattler's threads end before the lock is released.
            if subprocess.run([sys.executable, "-P", "-m", __name__, prefix, *_BROKERS]).returncode:
                shutil.rmtree(prefix, ignore_errors=True)
                raise PoolError(_FAILED)
            complete.touch()
    return prefix


def _install(prefix: Path, packages: list[str]) -> None:
    """py-rattler is large and is needed only once, so unless it is installed it is not kept."""
    prefix.mkdir(parents=True, exist_ok=True)
    # NFS cannot remove the folder of a library that is loaded.
    with tempfile.TemporaryDirectory(dir=prefix, ignore_cleanup_errors=True) as folder:
        if not importlib.util.find_spec("rattler"):
            _fetch_rattler(folder)
            sys.path.append(folder)
        asyncio.run(_solve_and_install(prefix, packages))


def _fetch_rattler(folder: str) -> None:
    print("Fetching py-rattler, which installs conda packages...", file=sys.stderr)
    pip = [sys.executable, "-P", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    place = ["--no-user", "--root-user-action=ignore", "--target", folder]
    one_wheel = ["--only-binary=:all:", "--no-deps", RATTLER]  # so no build script runs
    if subprocess.run([*pip, *place, *one_wheel], stdout=sys.stderr).returncode:
        raise PoolError(f"pip could not fetch {RATTLER}. Install it where Kuntur is installed.")


async def _solve_and_install(prefix: Path, packages: list[str]) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Fetching {len(records)} packages, {megabytes:.0f} MB...", file=sys.stderr)
    await rattler.install(records, prefix, execute_link_scripts=False, show_progress=True)


if __name__ == "__main__":
    try:
        _install(Path(sys.argv[1]), sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(1)
    except Exception as error:  # rattler's errors have no base class of their own
        sys.exit(str(error))
    os._exit(0)  # rattler's threads may crash an interpreter that is shutting down
