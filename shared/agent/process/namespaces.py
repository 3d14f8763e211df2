"""Gives a job its own mounts and System V IPC. The spawning thread enters them for the spawn.

The job's user controls the folders that are mounted, and may swap one for a link at any moment. So
each is opened without following a last link, and the mount is made between the two descriptors.
"""

import contextlib
import ctypes
import os
import stat
import traceback
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..types import MOUNT_POINT_MODE, Isolation
from . import privileges
from .folders import remove_mount_points
from .libc import call, real_path

_OWN_FOLDERS, _NEW_MOUNTS, _NEW_IPC = 0x200, 0x20000, 0x8000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES = 0x1, 0x2, 0x4
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000


class Replacement(NamedTuple):
    """A folder of the host, and what the job has in its place."""

    folder: str
    source: str  # empty: a new tmpfs
    kept: set[str]  # the names in the host's folder that the job still sees


class MountPlan(NamedTuple):
    """The mounts to make for one job."""

    replacements: list[Replacement]
    hidden: list[str]


class Mounts(NamedTuple):
    """Descriptors that are held for as long as a job runs."""

    # Apptainer leaves it for one of its own. If it then ended, /proc/self/exe would lose its path.
    namespace: int
    ipc: int
    root: int
    tmpfs: list[int]

    def close(self) -> None:
        for descriptor in (self.namespace, self.ipc, self.root, *self.tmpfs):
            os.close(descriptor)


def plan_mounts(isolation: Isolation) -> MountPlan:
    """Decide which mounts to make. This looks at the job's files, so it may hang."""
    needed = {*isolation.needed, *map(real_path, isolation.needed)}
    replacements = []
    for folder, source in isolation.replaced:
        # A job that works in the folder itself would lose its results.
        if folder not in needed:
            kept = _entries(folder, needed)
            kept |= {name for name in _entries(folder, isolation.named) if _owns(folder, name)}
            if source:
                remove_mount_points(source, kept)
            replacements.append(Replacement(folder, source, kept))
    return MountPlan(replacements, list(isolation.hidden))


def _entries(folder: str, paths: Iterable[str]) -> set[str]:
    """The names in `folder` through which these paths lead."""
    prefix = f"{folder}/"
    names = {path[len(prefix) :].partition("/")[0] for path in paths if path.startswith(prefix)}
    return names - {"", ".", ".."}


def _owns(folder: str, name: str) -> bool:
    """Whether the entry is the user's own: another user may have made one of the same name."""
    try:
        return os.lstat(f"{folder}/{name}").st_uid == os.geteuid()
    except (OSError, ValueError):
        return False


class Namespaces:
    """Moves a thread into new namespaces, and back to this process's own."""

    def __init__(self) -> None:
        self._own = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("mnt", "ipc")]
        self._root = os.open("/", os.O_PATH)

    def close(self) -> None:
        for descriptor in (*self._own, self._root):
            os.close(descriptor)

    def check(self) -> None:
        """Raises OSError if jobs cannot have namespaces. Call this in a thread that then ends."""
        # The way back comes first. It is barred if an outer user namespace owns one of our own.
        call("unshare", _OWN_FOLDERS)
        _enter(self._own, self._root)
        with self.entered(MountPlan([], hidden=["/dev"])) as mounts:
            mounts.close()

    @contextlib.contextmanager
    def entered(self, plan: MountPlan) -> Iterator[Mounts]:
        """Enter new namespaces, which changes the thread's folder. The caller closes the mounts."""
        with privileges.allowed_to_mount():
            call("unshare", _NEW_MOUNTS | _NEW_IPC)
            try:
                yield _mount_all(plan)
            finally:
                self._leave()

    @contextlib.contextmanager
    def joined(self, mounts: Mounts) -> Iterator[None]:
        """Enter the namespaces of a running job, which changes the thread's folder."""
        with privileges.allowed_to_mount():
            call("unshare", _OWN_FOLDERS)
            try:
                _enter([mounts.namespace, mounts.ipc], mounts.root)
                yield
            finally:
                self._leave()

    def _leave(self) -> None:
        try:
            _enter(self._own, self._root)
        except OSError:  # this thread would give one job's files to the next
            traceback.print_exc()
            os._exit(1)


def _enter(namespaces: Iterable[int], root: int) -> None:
    for descriptor in namespaces:
        call("setns", descriptor, 0)
    os.fchdir(root)  # `setns` has left any chroot
    os.chroot(".")


def _mount_all(plan: MountPlan) -> Mounts:
    def opened(path: str, flags: int = 0, access: int = os.O_PATH) -> int:
        stack.callback(os.close, descriptor := os.open(path, access | flags))
        return descriptor

    _mount("none", "/", _RECURSIVE | _SLAVE)  # what the host mounts later still arrives
    with contextlib.ExitStack() as stack:
        # All are opened first, since one may lie beneath a folder that is about to be covered.
        sources = {
            each.folder: opened(each.source, os.O_DIRECTORY | os.O_NOFOLLOW)
            for each in plan.replacements
            if each.source
        }
        kept = {}
        for path in (f"{each.folder}/{name}" for each in plan.replacements for name in each.kept):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                kept[path] = opened(path)
        for folder, source, _ in plan.replacements:
            if source:
                _mount(_path_of(sources[folder]), folder, _BIND)
            else:
                _mount("tmpfs", folder, _NO_SETUID | _NO_DEVICES, "mode=1777")
        for path, original in kept.items():
            _make_mount_point(path, like=original)
            _mount(_path_of(original), _path_of(opened(path, os.O_NOFOLLOW)), _BIND | _RECURSIVE)
    for folder in plan.hidden:
        _mount("tmpfs", folder, _READ_ONLY, "mode=755")
    with contextlib.ExitStack() as stack:
        namespace = opened("/proc/thread-self/ns/mnt", access=os.O_RDONLY)
        ipc, root = opened("/proc/thread-self/ns/ipc", access=os.O_RDONLY), opened("/")
        tmpfs = [opened(each.folder) for each in plan.replacements if not each.source]
        stack.pop_all()
    return Mounts(namespace, ipc, root, tmpfs)


def _make_mount_point(path: str, like: int) -> None:
    with contextlib.suppress(FileExistsError):  # the job is being started again
        if stat.S_ISDIR(os.fstat(like).st_mode):
            os.mkdir(path, MOUNT_POINT_MODE)
        else:
            os.mknod(path, MOUNT_POINT_MODE)


def _path_of(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def _mount(source: str, target: str, flags: int, tmpfs_options: str = "") -> None:
    kind, options = (b"tmpfs", tmpfs_options.encode()) if tmpfs_options else (None, None)
    call("mount", os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options)
