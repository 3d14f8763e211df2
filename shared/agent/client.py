"""The calls that a daemon can make to its agents, and what each one promises.

Calls made in one turn of the event loop travel together. Those on files then run side by side, so
await one before making another that depends on it. Paths are absolute. A failure is an OSError with
its errno and file name, or an `AgentError` if the agent itself is at fault.
"""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from . import wire
from .connection import AgentConnection
from .lifecycle import stop_agent
from .paths import AgentPaths, find_agents
from .types import (
    AgentJob,
    FileContent,
    FileInfo,
    JobExit,
    JobUsage,
    Launch,
    NewFile,
    StatRequest,
    job_exit_from_plain,
)

AnyPath = str | os.PathLike[str]
Result = TypeVar("Result")


class StartedJob(NamedTuple):
    """A job that `Agent.run` has started."""

    ending: "asyncio.Future[Any]"  # for `Agent.wait`, in place of the key
    changed_inputs: Sequence[tuple[str, float]]  # of `Launch.inputs`, with when each was modified


class Agent:
    """One user's agent, started when it is first needed and again if it dies."""

    def __init__(self, paths: AgentPaths) -> None:
        self.user = paths.user
        self._connection = AgentConnection(paths)

    async def open(
        self,
        path: AnyPath,
        flags: int = os.O_RDONLY,
        mode: int = 0o666,
        *,
        beneath: AnyPath | None = None,
    ) -> int:
        """Open a file, without waiting for a FIFO's other end. The caller closes the descriptor.

        With `beneath`, `path` is relative to that folder, and may neither leave it (EXDEV) nor
        follow a link (ELOOP).
        """
        descriptor: int = await self._on_path("open", path, beneath, flags, mode)
        return descriptor

    async def stat(
        self, path: AnyPath, *, follow_links: bool = True, beneath: AnyPath | None = None
    ) -> FileInfo:
        """Describe a file. With `beneath`, a link at the end of `path` is never followed."""
        return FileInfo(*await self._on_path("stat", path, beneath, follow_links))

    async def list_tree(
        self, folder: AnyPath, *, depth: int | None = None, follow_links: bool = False
    ) -> list[FileInfo]:
        """What lies beneath `folder`, sorted, folders before their contents.

        A `depth` of 1 lists its own entries alone. With `follow_links`, only a link that leads
        nowhere, or back to a folder above it, is still listed as a link.
        """
        found = await self._connection.call("list_tree", os.fspath(folder), depth, follow_links)
        return [FileInfo(*info) for info in found]

    async def make_folders(
        self, path: AnyPath, mode: int = 0o755, *, beneath: AnyPath | None = None
    ) -> None:
        """Make a folder and any that are missing above it. It may exist already."""
        await self._on_path("make_folders", path, beneath, mode)

    async def real_path(self, path: str) -> str:
        """The path with its links followed, even one that leads to nothing yet."""
        real: str = await self._connection.call("real_path", path)
        return real

    async def may_replace(self, path: str) -> bool:
        """Whether the file is missing or meant to be written, in a writable folder."""
        may: bool = await self._connection.call("may_replace", path)
        return may

    async def begin_output(self, path: str, backup: str | None, umask: int) -> None:
        """Prepare a file that a run writes in place, saving what it holds as `backup`.

        A missing file and its folders are made as by a user with this umask. Safe to repeat.
        """
        await self._connection.call("begin_output", path, backup, umask)

    async def back_up_outputs(self, pairs: Sequence[tuple[str, str]]) -> None:
        """For each (path, backup), save a file that is about to be renamed over, if not empty.

        An existing backup is kept, so this is safe to repeat. Afterwards the file may be gone.
        """
        await self._connection.call("keep_earlier", pairs)

    async def restore_outputs(self, files: Sequence[tuple[str, str, str]]) -> list[str]:
        """Undo `begin_output` for each (path, backup, stopped) that no other job has written since.

        What the run wrote goes to `stopped`. Returns the paths to which it had written anything.
        """
        moved: list[str] = await self._connection.call("restore_earlier", files)
        return moved

    async def discard(self, paths: Sequence[str]) -> None:
        """Remove those of the files that can be removed."""
        await self._connection.call("discard", paths)

    async def concatenate(self, sources: Sequence[str], path: str) -> None:
        """Join files into a new, flushed one, with the last one's mode and time. Safe to repeat."""
        await self._connection.call("concatenate", sources, path)

    async def write_file(self, path: AnyPath, content: bytes, mode: int = 0o666) -> None:
        await self._connection.call("write_file", os.fspath(path), content, mode)

    async def rename_all(self, renames: Iterable[tuple[AnyPath, AnyPath]]) -> None:
        """Rename each (old, new) in turn, and flush the folders. Safe to repeat after a crash.

        An error names the new path.
        """
        pairs = [(os.fspath(old), os.fspath(new)) for old, new in renames]
        await self._connection.call("rename_all", pairs)

    async def unlink(self, path: AnyPath) -> None:
        """Remove a file, if it is there."""
        await self._connection.call("unlink", os.fspath(path))

    async def remove_folder(self, path: str) -> None:
        """Remove a folder that is empty."""
        await self._connection.call("remove_folder", path)

    async def remove_tree(self, path: AnyPath) -> None:
        """Remove a folder, if it is there, whatever the modes inside it. Links are not followed."""
        await self._connection.call("remove_tree", os.fspath(path))

    async def clear_for_reuse(self, folder: str, names: Sequence[str]) -> bool:
        """Empty a scratch folder but for `names`, for the next job. False if that would be slow."""
        is_clear: bool = await self._connection.call("clear_for_reuse", folder, names)
        return is_clear

    async def disk_used(self, folder: AnyPath) -> int:
        """The bytes of the files beneath a folder, without holes, and each file once."""
        used: int = await self._connection.call("disk_used", os.fspath(folder))
        return used

    async def append(self, path: AnyPath, content: bytes, umask: int | None = None) -> None:
        """Add to the end of a file, creating it if need be: with a `umask`, as `begin_output`."""
        await self._connection.call("append", os.fspath(path), content, umask)

    async def appended_tail(self, path: AnyPath, limit: int) -> bytes:
        """The last bytes of a file, after every earlier `append`. Fails if it is read-only."""
        tail: bytes = await self._connection.call("appended_tail", os.fspath(path), limit)
        return tail

    async def stat_each(self, requests: Sequence[StatRequest]) -> list[FileInfo | OSError]:
        return _results(await self._connection.call("stat_each", requests), FileInfo._make)

    async def read_each(self, paths: Sequence[str], limit: int) -> list[FileContent | OSError]:
        """Open each file, and read those that have at most `limit` bytes."""
        outcomes = await self._connection.call("read_each", paths, limit)
        return _results(outcomes, lambda plain: FileContent(FileInfo(*plain[0]), *plain[1:]))

    async def write_each(self, files: Sequence[NewFile]) -> list[OSError | None]:
        """Write and flush files, following no link at a path's end. Safe to repeat."""
        return _results(await self._connection.call("land_each", files), lambda _: None)

    async def fill_folder(self, folder: str, files: Sequence[NewFile], mtime: int) -> None:
        """Write files `beneath` a folder, which is made if need be. An error names the path."""
        await self._connection.call("fill_folder", folder, files, mtime)

    async def scan_folder(
        self, folder: str, names: Sequence[str] | None, unread: Sequence[str], room: int
    ) -> tuple[list[FileInfo], dict[str, bytes]]:
        """List the regular files among `names`, or else at the folder's top, following links.

        Also returns the contents of the newest few that fit in `room` bytes and are not `unread`.
        """
        found, contents = await self._connection.call("skim", folder, names, unread, room)
        return [FileInfo(*info) for info in found], contents

    async def spawn(self, launch: Launch) -> int:
        """Start a job and return its process id, or raise `SpawnError`."""
        pid, _ = await self._connection.call("spawn", launch, descriptors=launch.cgroups)
        return int(pid)

    async def run(self, launch: Launch) -> StartedJob:
        """`spawn` and `wait` in one exchange.

        It may return a few milliseconds late, so that a brief job's start and end come together.
        """
        started = self._connection.call("run", launch, descriptors=launch.cgroups)
        ending = self._connection.call("wait", launch.key)
        try:
            _, changed = await started
        except BaseException:
            ending.cancel()
            raise
        return StartedJob(ending, [(path, modified) for path, modified in changed])

    async def launch_of(self, key: str) -> Launch:
        """How a running job was started, without its files and its note."""
        return Launch(*await self._connection.call("launch_of", key))

    async def join(self, launch: Launch) -> int:
        """Start another process in the running job that has this key, and in its namespaces.

        It counts as the job's, but for `JOINED_ALLOWANCE_KIB`, and is killed when the job's main
        process ends. Its standard files are a socket, whose other end the caller gets and closes.
        """
        descriptor: int = await self._connection.call("join", launch, descriptors=launch.cgroups)
        return descriptor

    async def wait(self, job: "str | asyncio.Future[Any]") -> JobExit:
        """Wait until all the job's processes are gone. If the agent dies, the job is `lost`."""
        ending = self._connection.call("wait", job) if isinstance(job, str) else job
        return job_exit_from_plain(await ending)

    async def usage(self, keys: Iterable[str]) -> dict[str, JobUsage]:
        """Measure these jobs now. Keys that the agent does not know are left out."""
        usages = await self._connection.call("usage", list(keys))
        return {key: JobUsage(*usage) for key, usage in usages.items()}

    async def jobs(self) -> list[AgentJob]:
        """The jobs that have not been forgotten, running or ended, for a new daemon to adopt."""
        held = [AgentJob(*job) for job in await self._connection.call("jobs")]
        return [job._replace(exit=job.exit and job_exit_from_plain(job.exit)) for job in held]

    async def kill_account(self) -> None:
        """Kill what runs as this user, but for the agent. Only for an account kept for jobs."""
        await self._connection.call("clear_account")

    def continue_if_stopped(self) -> bool:
        """Continue the agent, which any of its jobs can stop. True if it had been stopped."""
        return self._connection.continue_if_stopped()

    # The rest have no answer. They arrive in order, and do nothing to a job that is over.

    def signal(self, key: str, number: int) -> None:
        """Ask the job to leave, as `SoftSignal` does. A suspended job is continued first."""
        self._connection.tell("signal", key, int(number))

    def suspend(self, key: str) -> None:
        self._connection.tell("suspend", key)

    def resume(self, key: str) -> None:
        self._connection.tell("resume", key)

    def kill(self, key: str) -> None:
        """Kill every process of the job."""
        self._connection.tell("kill", key)

    def renew(self, leases: Mapping[str, float]) -> None:
        """Set these jobs' lease deadlines, in `boot_time`."""
        self._connection.tell("renew", dict(leases))

    def release_outputs(
        self, files: Sequence[tuple[str, str, str]], *, has_succeeded: bool
    ) -> None:
        """Forgo `restore_outputs` for these files. Only a success deletes the backups."""
        self._connection.tell("release_outputs", files, has_succeeded)

    def forget(self, key: str) -> None:
        """Drop the job's record. If it still runs, it is killed first."""
        self._connection.tell("forget", key)

    async def close(self) -> None:
        await self._connection.close()

    async def _on_path(
        self, operation: str, path: AnyPath, beneath: AnyPath | None, *arguments: object
    ) -> Any:
        folder = None if beneath is None else os.fspath(beneath)
        return await self._connection.call(operation, os.fspath(path), folder, *arguments)


def _results(outcomes: Any, build: Callable[[Any], Result]) -> list[Result | OSError]:
    return [
        wire.error_from_plain(value) if kind == wire.FAILURE else build(value)
        for kind, value in outcomes
    ]


class Agents:
    """One daemon's agents, whose sockets and records lie in `folder`, somewhere beneath RUN."""

    def __init__(self, folder: Path, *, for_machine: bool = False, are_tied: bool = False) -> None:
        self._folder = folder
        self._kind = for_machine, are_tied
        self._agents: dict[str, Agent] = {}

    def for_user(self, name: str) -> Agent:
        if name not in self._agents:
            self._agents[name] = Agent(AgentPaths(self._folder, name, *self._kind))
        return self._agents[name]

    def existing(self) -> list[Agent]:
        """The agents that may hold jobs from before this daemon started."""
        return [self.for_user(paths.user) for paths in find_agents(self._folder)]

    async def close(self) -> None:
        """Hang up, and leave the agents and their jobs running."""
        await asyncio.gather(*(agent.close() for agent in self._agents.values()))

    async def shutdown(self) -> None:
        """End every agent, and its jobs."""
        await self.close()
        found = find_agents(self._folder)
        await asyncio.gather(*(asyncio.to_thread(stop_agent, paths) for paths in found))
