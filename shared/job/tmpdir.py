"""A job's TMPDIR: a folder in its scratch folder, by a path that is short enough for sockets."""

import contextlib
import os
from functools import lru_cache
from hashlib import blake2b

from .job_files import OWN_PREFIX

TEMPORARY_FOLDER = f"{OWN_PREFIX}tmp"
TMPDIR_VARIABLES = ("TMPDIR", "TMP", "TEMP")
# A socket's path has at most 107 bytes, and Python's multiprocessing adds 32 to TMPDIR.
MAX_TMPDIR_BYTES = 70


def temporary_folder(scratch: str) -> str:
    return f"{scratch}/{TEMPORARY_FOLDER}"


def private_mount_folder(scratch: str, folder: str) -> str:
    """Where a shared pool's job has its own version of a host's folder, such as /tmp."""
    return f"{scratch}/{OWN_PREFIX}mount{folder.replace('/', '-')}"


def is_too_long(path: str) -> bool:
    return len(os.fsencode(path)) > MAX_TMPDIR_BYTES


def with_short_tmpdir(env: dict[str, str], above: str) -> dict[str, str]:
    """If TMPDIR is a long path beneath the folder `above`, lead it through a link to that."""
    path = env.get("TMPDIR", "")
    if not (is_too_long(path) and path.startswith(f"{above}/")):
        return env
    link = _link_to(above)
    if not renew_link(above):
        try:
            os.symlink(above, link)
        except OSError:  # another user has taken the name, or the disk is full
            return env
    return env | dict.fromkeys(TMPDIR_VARIABLES, link + path.removeprefix(above))


def renew_link(folder: str) -> bool:
    """Keep cleaners of old files away from the link to `folder`. False if there is none."""
    link = _link_to(folder)
    try:
        if os.lstat(link).st_uid != os.geteuid() or os.readlink(link) != folder:
            return False
        os.utime(link, follow_symlinks=False)
    except OSError:
        return False
    return True


def remove_link(folder: str) -> None:
    if renew_link(folder):
        with contextlib.suppress(OSError):
            os.unlink(_link_to(folder))


@lru_cache(maxsize=16)
def _link_to(folder: str) -> str:
    """The path of the link to a folder. Root's is not in /tmp, as jobs have a private /tmp."""
    place = "/run" if os.geteuid() == 0 and os.access("/run", os.W_OK) else "/tmp"
    return f"{place}/kuntur-{blake2b(os.fsencode(folder), digest_size=5).hexdigest()}"
