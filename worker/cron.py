"""STARTD_CRON: runs the administrator's scripts, whose output becomes attributes of the machine."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import structlog

from ..shared.classad import Attributes, ClassAd, ClassAdSyntaxError
from ..shared.classad.formats import read_old
from ..shared.config import Config
from ..shared.config.config import ConfigError
from ..shared.config.settings import startd as settings
from ..shared.errors import KunturError
from ..shared.system import pidfd

MAX_AD_BYTES = 2**16
_END = re.compile(r"-+\s*(?P<tag>[^\s:]*(?!\S))?.*")
_READ_BYTES = 2**13
_READ_PAUSE_SECONDS = 0.1  # after each read, which holds back a script that never stops printing
_ERROR_BYTES = 500
_DAEMON_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC")
EVERY_SLOT = 0
_MAX_CHARACTERS = 2**17  # half of what the collector takes of a machine
_MAX_ADS = 1024
_SHORTEST_GAP_SECONDS = 1

log = structlog.get_logger()


class CronScript(NamedTuple):
    """The settings of one script."""

    name: str
    argv: list[str]
    env: dict[str, str]
    cwd: Path | None
    mode: str
    period: int
    prefix: str
    slots: list[int]
    kill: bool
    sighup: bool  # on reconfig
    rerun: bool  # on reconfig


def read_scripts(config: Config) -> dict[str, CronScript]:
    return {name.upper(): _script(config, name) for name in config[settings.CRON_JOBLIST]}


def _script(config: Config, name: str) -> CronScript:
    def missing(setting: str) -> ConfigError:
        listing = settings.CRON_JOBLIST.name
        problem = f"{listing} lists {name}, which needs STARTD_CRON_{name}_{setting}"
        return ConfigError(problem, config.source(listing))

    executable = config[settings.CRON_EXECUTABLE.member(name)]
    mode = config[settings.CRON_MODE.member(name)]
    period = config[settings.CRON_PERIOD.member(name)]
    if executable is None:
        raise missing("EXECUTABLE")
    if mode == "Periodic" and not period:
        raise missing("PERIOD")
    return CronScript(
        name=name,
        argv=[str(executable), *config[settings.CRON_ARGS.member(name)]],
        env=config[settings.CRON_ENV.member(name)],
        cwd=config[settings.CRON_CWD.member(name)],
        mode=mode,
        period=period,
        prefix=config[settings.CRON_PREFIX.member(name)],
        slots=config[settings.CRON_SLOTS.member(name)],
        kill=config[settings.CRON_KILL.member(name)],
        sighup=config[settings.CRON_RECONFIG.member(name)],
        rerun=config[settings.CRON_RECONFIG_RERUN.member(name)],
    )


class TooMuchOutputError(KunturError):
    """A script printed an ad that is too large."""


class ScriptAd(NamedTuple):
    """One ad that a script printed."""

    tag: str  # an ad replaces the script's earlier one with the same tag
    slot: int  # the one that it describes, if it has a SlotID; or else 0
    attributes: Attributes


class OutputReader:
    """Parses a script's `Name = expression` lines into ads, which a line with a dash ends."""

    def __init__(self, prefix: str, may_set: Callable[[str], bool]) -> None:
        self.problem = ""  # about the first line that was of no use
        self._prefix = prefix
        self._may_set = may_set
        self._rest = b""
        self._size = 0
        self._slot = 0
        self._attributes: Attributes = {}

    def feed(self, data: bytes) -> Iterator[ScriptAd]:
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            self._size += len(line) + 1
            text = line.decode("utf-8-sig", errors="replace").strip()
            if end := _END.fullmatch(text):
                yield self._take(end["tag"] or "")
            else:
                self._read(text)
        if self._size + len(self._rest) > MAX_AD_BYTES:
            raise TooMuchOutputError(f"it printed an ad of over {MAX_AD_BYTES // 1024} KiB")

    def finish(self) -> Iterator[ScriptAd]:
        """Yield the last ad. If the script printed nothing of use, its earlier ad stays."""
        yield from self.feed(b"\n")
        if self._attributes:
            yield self._take("")

    def _read(self, line: str) -> None:
        try:
            ads = read_old(line, "its output")
        except ClassAdSyntaxError:
            self._note_problem(f"{line[:80]!r} is not Name = expression")
            return
        for name, text in (item for ad in ads for item in ad.items()):
            if name.lower() == "slotid":
                self._slot = ClassAd({name: text}).integer(name)
            elif self._may_set(self._prefix + name):
                self._attributes[self._prefix + name] = text
            else:
                self._note_problem(f"a script cannot set {(self._prefix + name)[:80]!r}")

    def _note_problem(self, problem: str) -> None:
        self.problem = self.problem or problem

    def _take(self, tag: str) -> ScriptAd:
        printed = ScriptAd(tag, self._slot, self._attributes)
        self._size, self._slot, self._attributes = 0, 0, {}
        return printed


class ScriptProcess:
    """One run of a script. Whatever it does, it costs the startd little time and memory."""

    def __init__(self, script: CronScript, reader: OutputReader) -> None:
        inherited = {
            name: value for name, value in os.environ.items() if name not in _DAEMON_VARIABLES
        }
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

    def send_sighup(self) -> None:
        self._process.send_signal(signal.SIGHUP)

    async def follow(self, deliver: Callable[[list[ScriptAd]], None]) -> str:
        """Deliver its ads, and return what went wrong, if anything. On return it has ended."""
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
        return self._reader.problem

    async def _read_until_exit(
        self, out: int, err: int, deliver: Callable[[list[ScriptAd]], None]
    ) -> None:
        """Read until the script exits. The pipes may never close, if it left a process behind."""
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
                    await asyncio.sleep(_READ_PAUSE_SECONDS)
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


@dataclass(eq=False)
class Cron:
    """The startd's scheduler of STARTD_CRON scripts."""

    _spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
    _may_set: Callable[[str], bool]
    _publish: Callable[[dict[int, Attributes]], None]  # gets all attributes when any changes

    def __post_init__(self) -> None:
        self._scripts: dict[str, CronScript] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._runs: dict[str, ScriptProcess] = {}
        self._has_reported: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._problems: dict[str, str] = {}
        self._ads: dict[tuple[str, str], ScriptAd] = {}  # by script and tag

    def configure(self, scripts: dict[str, CronScript]) -> None:
        """Restart the scripts that changed. Their attributes stay until they print new ones."""
        earlier, self._scripts = self._scripts, scripts
        for key, script in earlier.items():
            if scripts.get(key) != script or script.rerun:
                self._tasks.pop(key).cancel()
            elif script.sighup and key in self._runs:
                self._runs[key].send_sighup()
        for key in scripts.keys() - self._tasks.keys():
            self._tasks[key] = self._spawn(self._keep_running(key, scripts[key]))
        self._ads = {key: ad for key, ad in self._ads.items() if key[0] in scripts}
        self._publish(self._by_slot())

    async def wait_for_first_output(self, seconds: float) -> None:
        """Wait a little for each script, since the policy may be wrong without its attributes."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for key, script in list(self._scripts.items()):
                    if script.mode != "OnDemand":
                        await self._has_reported[key].wait()

    async def _keep_running(self, key: str, script: CronScript) -> None:
        while script.mode != "OnDemand":
            began = time.monotonic()
            self._log_problem(key, await self._run(key, script))
            self._has_reported[key].set()
            if script.mode == "OneShot":
                return
            if script.mode == "Periodic":
                await asyncio.sleep(began + script.period - time.monotonic())
            else:
                await asyncio.sleep(max(script.period, _SHORTEST_GAP_SECONDS))

    async def _run(self, key: str, script: CronScript) -> str:
        is_periodic = script.mode == "Periodic"
        overdue = "it still runs after its period, and is not started again until it ends"
        overdue_timer = asyncio.get_running_loop().call_later(
            script.period, self._log_problem, key, overdue
        )
        if script.kill or not is_periodic:
            overdue_timer.cancel()
        try:
            reader = OutputReader(script.prefix, self._may_set)
            run = self._runs[key] = ScriptProcess(script, reader)
            async with asyncio.timeout(script.period if script.kill and is_periodic else None):
                return await run.follow(partial(self._update_ads, key))
        except TimeoutError:
            return "it was killed, as it still ran after its period"
        except (OSError, ValueError) as error:
            return f"it cannot be run: {error}"
        finally:
            overdue_timer.cancel()
            self._runs.pop(key, None)

    def _update_ads(self, key: str, ads: list[ScriptAd]) -> None:
        if not ads:
            return
        self._has_reported[key].set()
        earlier = self._ads
        self._ads = earlier | {(key, ad.tag): ad for ad in ads}
        if self._ads == earlier:
            return
        by_slot = self._by_slot()
        size = sum(len(name + text) for ad in by_slot.values() for name, text in ad.items())
        if size > _MAX_CHARACTERS or len(self._ads) > _MAX_ADS:
            self._ads = earlier
            self._log_problem(key, "the machine's ad has no room for what it printed")
        else:
            self._publish(by_slot)

    def _by_slot(self) -> dict[int, Attributes]:
        by_slot: dict[int, Attributes] = {}
        for (key, _), ad in self._ads.items():
            for slot in [ad.slot] if ad.slot else self._scripts[key].slots or [EVERY_SLOT]:
                by_slot.setdefault(slot, {}).update(ad.attributes)
        return by_slot

    def _log_problem(self, key: str, problem: str) -> None:
        if problem and problem != self._problems.get(key):
            log.warning("script_trouble", script=key, error=problem.strip())
        self._problems[key] = problem
