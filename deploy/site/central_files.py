"""The settings that a manager keeps for its hosts: the files in pool.d, and who gets which."""

import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from redis.asyncio import Redis

from ...shared.brokers.keys import MasterKeys
from ...shared.config.settings.pool import LOCAL_CONFIG_DIR_EXCLUDE_REGEXP
from ...shared.macros import Location, MacroError, Source
from ..brokers.accounts import MACHINE, SUBMIT
from ..home import PoolError, SiteHome, write_private
from .records import HostRecord

MAX_BYTES = 2**20  # of all the files together
_ROLE_FOLDERS = {"workers": MACHINE, "submit": SUBMIT}
_HOSTS_FOLDER = "hosts"
_SKIPPED = re.compile(LOCAL_CONFIG_DIR_EXCLUDE_REGEXP.default)
_SECRET = re.compile(
    r"(?:PASSWORD|PASSWD|SECRET|TOKEN|(?:API|ACCESS|SECRET|PRIVATE)_?KEY)"
    r"""\s*+@?=(?![=?!])\s*+["']?+(?!true\b|false\b|[/$])[^\s"']"""
    r"|://[^/\s:@]*+:[^/\s@]++@|PRIVATE KEY-----|kuntur1_",
    re.IGNORECASE,
)


class CentralFile(NamedTuple):
    """One file of pool.d."""

    folder: str  # within pool.d, such as "workers" or "hosts/gpu*"
    name: str  # as hosts show it: MANAGER:PATH
    text: str

    def is_for(self, host: HostRecord) -> bool:
        kind, _, pattern = self.folder.partition("/")
        if kind == _HOSTS_FOLDER:
            return matches_host(pattern, host.name)
        return not kind or _ROLE_FOLDERS[kind] in host.roles


def matches_host(pattern: str, host: str) -> bool:
    """Whether a pattern such as `gpu*` matches the host's name, with or without its domain."""
    names = (host.lower(), host.lower().partition(".")[0])
    return any(fnmatchcase(name, pattern.lower()) for name in names)


def files_for(host: HostRecord, files: Iterable[CentralFile]) -> list[tuple[str, str]]:
    """The name and text of each file that the host gets."""
    return [(each.name, each.text) for each in files if each.is_for(host)]


def read_central_files(root: Path, manager: str) -> list[CentralFile]:
    """The files in the order in which hosts read them. Raises for any that must not be sent."""
    files, size = [], 0
    for folder, path in _paths(root) if root.exists() else ():
        size += path.stat().st_size
        if size > MAX_BYTES:
            raise PoolError(f"With {path}, the files in {root} pass {MAX_BYTES >> 20} MiB in all.")
        if not path.stat().st_mode & stat.S_IROTH:
            raise PoolError(
                f"{path} is closed to other users, but every user of a host can read the settings "
                f"that it is sent. If it holds no secret, run: chmod a+r {path}"
            )
        text = Source.from_file(path).text
        _refuse_secrets(text, path)
        files.append(CentralFile(folder, f"{manager}:{path}", text))
    return files


def _paths(root: Path) -> Iterator[tuple[str, Path]]:
    hosts = root / _HOSTS_FOLDER
    patterns = [each for each in _entries(hosts) if each.is_dir()] if hosts.is_dir() else []
    # A folder that names one host comes after those with patterns, so that it wins.
    patterns.sort(key=lambda each: not re.search(r"[*?[]", each.name))
    roles = [root / name for name in _ROLE_FOLDERS]
    for folder in filter(Path.is_dir, [root, *roles, hosts, *patterns]):
        for path in _entries(folder):
            if path.is_file() and folder != hosts:
                yield "/".join(folder.relative_to(root).parts), path
            elif not (path.is_dir() and path in (*roles, hosts, *patterns)):
                raise PoolError(
                    f"{path} is for no host. Put files in {root} itself, or in its folders "
                    f"{', '.join(_ROLE_FOLDERS)} and {_HOSTS_FOLDER}/NAME."
                )


def _entries(folder: Path) -> list[Path]:
    entries = sorted(path for path in folder.iterdir() if not _SKIPPED.search(path.name))
    for path in (folder, *entries):
        status = path.stat()
        is_open = status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid)
        if status.st_uid != os.geteuid() or is_open:
            raise PoolError(
                f"{path} can be changed by others than root, and settings can run programs as "
                f"root. Run: chown root {path}; chmod go-w {path}"
            )
    return entries


def _refuse_secrets(text: str, path: Path) -> None:
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if _SECRET.search(line):
            raise MacroError(
                "this looks like a secret, and every user of a host can read the settings that it "
                "is sent. Keep it in a file on the hosts that need it",
                Location(str(path), number),
            )


def read_published(home: SiteHome) -> list[CentralFile]:
    """The files as they were at the last `condor_reconfig -all`. Hosts that join get these."""
    try:
        return [CentralFile(*each) for each in json.loads(home.published.read_bytes())]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError):
        raise PoolError(f"{home.published} is damaged. Run: condor_reconfig -all") from None


def write_published(home: SiteHome, files: list[CentralFile]) -> None:
    write_private(home.published, json.dumps(files))


async def store_settings(
    redis: Redis, hosts: Iterable[HostRecord], files: list[CentralFile], *, replace: bool
) -> None:
    """Put each host's files where only that host can read them."""
    async with redis.pipeline() as commands:
        for host in hosts:
            text = json.dumps(files_for(host, files))
            commands.set(MasterKeys(host.name).settings, text, nx=not replace)
        await commands.execute()
