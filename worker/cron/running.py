"""One run of a script. Whatever it does, it costs the startd little time and memory."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Callable

from ...shared.local import pidfd
from .output import OutputReader, Printed, TooMuchOutputError
from .scripts import Script

_READ_BYTES = 2**13
_REST_SECONDS = 0.1  # after each read, which holds back a script that never stops printing
_ERROR_BYTES = 500
_DAEMONS_OWN = ("NOTIFY_SOCKET", "WATCHDOG_USEC")


class Run:
    def __init__(self, script: Script, reader: OutputReader) -> None:
        inherited = {name: value for name, value in os.environ.items() if name not in _DAEMONS_OWN}
        self._reader = reader
        self._errors = b""
        self._process = subprocess.Popen(
            script.argv,
            env=inherited | script.env,
            cwd=script.cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def hang_up(self) -> None:
        self._process.send_signal(signal.SIGHUP)

    async def follow(self, deliver: Callable[[list[Printed]], None]) -> str:
        """Returns what went wrong, if anything. However this ends, the script has ended too."""
        process = self._process
        assert process.stdout
        assert process.stderr
        out, err = process.stdout.fileno(), process.stderr.fileno()
        try:
            await self._read_until_exit(out, err, deliver)
            deliver(list(self._reader.finish()))
        except TooMuchOutputError as error:
            return str(error)
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.stdout.close()
            process.stderr.close()
            process.poll()  # if it is not dead yet, `subprocess` reaps it later
        if process.returncode:
            return f"it exited with {process.returncode}: {self._errors.decode(errors='replace')}"
        return self._reader.complaint

    async def _read_until_exit(
        self, out: int, err: int, deliver: Callable[[list[Printed]], None]
    ) -> None:
        """Not until the pipes close: something that the script left behind may hold them."""
        pipes = {out, err}
        for pipe in pipes:
            os.set_blocking(pipe, False)
        exited = pidfd.open_process(self._process.pid)
        try:
            while True:
                has_exited = self._process.poll() is not None
                read = {pipe: _read(pipe) for pipe in pipes}
                pipes -= {pipe for pipe, data in read.items() if data == b""}
                self._errors = (self._errors + (read.get(err) or b""))[:_ERROR_BYTES]
                if data := read.get(out):
                    deliver(list(self._reader.feed(data)))
                if has_exited and len(data or b"") < _READ_BYTES:
                    return
                if any(read.values()):
                    await asyncio.sleep(_REST_SECONDS)
                await _readable([exited, *pipes])
        finally:
            os.close(exited)


def _read(pipe: int) -> bytes | None:
    try:
        return os.read(pipe, _READ_BYTES)
    except BlockingIOError:
        return None


async def _readable(descriptors: list[int]) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    for descriptor in descriptors:
        loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        for descriptor in descriptors:
            loop.remove_reader(descriptor)
