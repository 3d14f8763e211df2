"""Installs Redis and RabbitMQ from conda-forge into the user's cache, once.

`python -m kuntur.cli.pool.conda PREFIX PACKAGE...` installs any packages.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from ...shared.user_cache import user_cache
from .home import PoolError, locked

_PACKAGES = ["redis-server >=7,<9", "rabbitmq-server >=3.10,<5"]
_BY_HAND = "Or install them yourself, on Debian with: apt install redis-server rabbitmq-server"


def installed_brokers(say: Callable[[str], None], cache: Path | None = None) -> Path:
    """The conda environment that has both."""
    cache = cache or user_cache()
    prefix = cache / f"brokers-{os.uname().machine}"
    # An environment holds its own path and cannot be renamed into place, so a file vouches for it.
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
            _install_apart(prefix)
            complete.touch()
    return prefix


def _install_apart(prefix: Path) -> None:
    # In a process of its own, so that rattler's threads have ended when the lock is released.
    if subprocess.run([sys.executable, "-P", "-m", __name__, prefix, *_PACKAGES]).returncode:
        shutil.rmtree(prefix, ignore_errors=True)
        raise PoolError(f"Could not install Redis and RabbitMQ. Check the network. {_BY_HAND}")


async def _install(prefix: Path, packages: list[str]) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Fetching {len(records)} packages, {megabytes:.0f} MB...", file=sys.stderr)
    await rattler.install(records, prefix, show_progress=True)


if __name__ == "__main__":
    import asyncio

    try:
        asyncio.run(_install(Path(sys.argv[1]), sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(1)
    except Exception as error:  # rattler's errors have no base class of their own
        sys.exit(str(error))
