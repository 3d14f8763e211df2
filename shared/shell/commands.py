"""Runs an ssh client's shells and commands as the job is run, on a terminal or on pipes."""

import asyncio
import contextlib
import os
import shlex
import signal
import termios
from collections.abc import Callable, Sequence
from functools import partial
from io import FileIO
from typing import cast

import asyncssh

from .login import JobContext

Reader = asyncssh.SSHReader[bytes]
Writer = asyncssh.SSHWriter[bytes]

_READ_BYTES = 2**16
_CANNOT_RUN = 126
_IUTF8 = 0o40000  # which Python's termios lacks


def shell_command(shells: Sequence[str], command: str | None, terminal: str | None) -> list[str]:
    """The words that run the first of the shells that exists, which only a container knows.

    It is no login shell, since /etc/profile would replace the job's PATH.
    """
    script = (
        f"for shell in {shlex.join([*shells, '/bin/sh'])}; do "
        'SHELL=$(command -v "$shell") && export SHELL && exec "$SHELL" "$@"; done'
    )
    if terminal:
        script = f"export TERM={shlex.quote(terminal)}; {script}"
    return ["/bin/sh", "-c", script, "sh", *([] if command is None else ["-c", command])]


class CommandRunner:
    """Serves the sessions of one ssh connection."""

    def __init__(self, context: JobContext, shells: Sequence[str]) -> None:
        self._context = context
        self._shells = shells
        self._running: set[int] = set()

    async def run(self, stdin: Reader, stdout: Writer, stderr: Writer) -> None:
        channel = cast(asyncssh.SSHServerChannel[bytes], stdin.channel)
        terminal = channel.get_terminal_type()
        words = shell_command(self._shells, channel.get_command(), terminal)
        has_terminal = terminal is not None
        with contextlib.ExitStack() as closing:
            try:
                ours, theirs = _open_terminal(channel) if has_terminal else _open_pipes()
                feed = closing.enter_context(FileIO(ours[0], "w"))
                outputs = [closing.enter_context(FileIO(each)) for each in ours[1:]]
                for descriptor in ours:
                    os.set_blocking(descriptor, False)
                process = await self._start(words, theirs, has_terminal)
            except OSError as error:
                stderr.write(os.fsencode(f"Cannot start a shell in the job: {error}\r\n"))
                channel.exit(_CANNOT_RUN)
                return
            self._running.add(process.pid)
            ended = asyncio.create_task(process.wait())
            feeding = asyncio.create_task(_copy_input(stdin, feed))
            # As under sshd, a job in the background holds up a session only if it has its pipes.
            pairs = zip(outputs, (stdout, stderr), strict=False)
            await asyncio.gather(
                *(_copy_output(*pair, ended if has_terminal else None) for pair in pairs)
            )
            code = await ended
            feeding.cancel()
            await asyncio.wait([feeding])
        self._running.discard(process.pid)
        channel.exit(code if code >= 0 else 128 - code)

    def hang_up(self) -> None:
        """End what the client has left running. `nohup` keeps a command until the job ends."""
        for group in self._running:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGHUP)

    async def _start(
        self, words: Sequence[str], streams: Sequence[int], has_terminal: bool
    ) -> asyncio.subprocess.Process:
        try:
            return await asyncio.create_subprocess_exec(
                *self._context.prefix,
                *words,
                env=self._context.env,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                preexec_fn=partial(os.login_tty, 0) if has_terminal else os.setsid,
            )
        finally:
            for descriptor in set(streams):
                os.close(descriptor)


def _open_pipes() -> tuple[list[int], list[int]]:
    """This process's ends of a command's standard files, and the command's."""
    stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    return [stdin[1], stdout[0], stderr[0]], [stdin[0], stdout[1], stderr[1]]


def _open_terminal(channel: asyncssh.SSHServerChannel[bytes]) -> tuple[list[int], list[int]]:
    master, terminal = os.openpty()
    columns, rows, *_ = channel.get_terminal_size()
    termios.tcsetwinsize(master, (rows, columns))
    settings = termios.tcgetattr(terminal)
    if channel.get_terminal_mode(asyncssh.PTY_IUTF8):
        settings[0] |= _IUTF8
    if erase := channel.get_terminal_mode(asyncssh.PTY_VERASE):
        settings[6][termios.VERASE] = erase
    termios.tcsetattr(terminal, termios.TCSANOW, settings)
    return [master, os.dup(master)], [terminal] * 3


async def _copy_input(stdin: Reader, file: FileIO) -> None:
    loop = asyncio.get_running_loop()
    with file, contextlib.suppress(OSError, asyncssh.Error):
        while not stdin.at_eof():
            try:
                data = await stdin.read(_READ_BYTES)
            except asyncssh.TerminalSizeChanged as size:
                termios.tcsetwinsize(file, (size.height, size.width))
                continue
            except (asyncssh.BreakReceived, asyncssh.SignalReceived):
                continue
            while data := data[file.write(data) or 0 :]:
                await _until_ready(file, loop.add_writer, loop.remove_writer)


async def _copy_output(file: FileIO, writer: Writer, ended: asyncio.Task[int] | None) -> None:
    """Copy until the end of the file, or until there is nothing to read and `ended` is done."""
    loop = asyncio.get_running_loop()
    with file, contextlib.suppress(OSError, asyncssh.Error):  # a terminal ends with EIO
        while (data := file.read(_READ_BYTES)) != b"":
            if data:
                writer.write(data)
                await writer.drain()
                await asyncio.sleep(0)  # a flood must not keep Ctrl-C from being read
            elif ended and ended.done():
                return
            else:
                await _until_ready(file, loop.add_reader, loop.remove_reader, ended)


async def _until_ready(
    file: FileIO,
    watch: Callable[[FileIO, Callable[[], object]], None],
    unwatch: Callable[[FileIO], object],
    unless: asyncio.Task[int] | None = None,
) -> None:
    ready = asyncio.get_running_loop().create_future()
    watch(file, ready.cancel)  # unlike a result, that may come twice
    try:
        await asyncio.wait([ready, *filter(None, [unless])], return_when=asyncio.FIRST_COMPLETED)
    finally:
        unwatch(file)
