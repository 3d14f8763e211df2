"""When graphical sessions were last used, by the idle hint that desktops give to logind."""

import asyncio
import contextlib
import os
from typing import NamedTuple

import structlog

_SESSIONS = "/run/systemd/sessions"
_PROPERTIES = ("Class", "Type", "Active", "Remote", "IdleHint", "IdleSinceHint")
_GRAPHICAL = ("x11", "wayland", "mir")
_PATIENCE_SECONDS = 5

log = structlog.get_logger()


class LastUse(NamedTuple):
    """Times of day; 0 is never."""

    anywhere: float = 0.0
    at_console: float = 0.0


def last_use(shown: str, now: float) -> LastUse:
    """From what `loginctl show-session` printed. Text sessions are known by their terminals."""
    anywhere = at_console = 0.0
    for block in shown.split("\n\n"):
        session = dict(line.partition("=")[::2] for line in block.splitlines())
        if session.get("Class") != "user" or session.get("Type") not in _GRAPHICAL:
            continue
        since = session.get("IdleSinceHint", "")
        used = int(since) / 1e6 if since.isdecimal() else 0.0
        if session.get("IdleHint") == "no" and session.get("Active") == "yes":
            used = now
        anywhere = max(anywhere, used)
        if session.get("Remote") != "yes":
            at_console = max(at_console, used)
    return LastUse(anywhere, at_console)


class Logind:
    def __init__(self, sessions: str = _SESSIONS) -> None:
        self.latest = LastUse()
        self._sessions = sessions
        self._trouble = ""

    async def ask(self, now: float) -> None:
        """Bring `latest` up to date. Where no one is logged in, this starts no program."""
        try:
            names = [name for name in os.listdir(self._sessions) if name.isalnum()]
        except OSError:
            return
        try:
            shown = await _show(names) if names else ""
        except OSError as error:  # which a time-out is too
            if repr(error) != self._trouble:
                log.warning("logind_not_heard", error=repr(error))
            self._trouble = repr(error)
        else:
            # Someone who has just logged out was there until now.
            self.latest = LastUse(*map(max, self.latest, last_use(shown, now)))


async def _show(sessions: list[str]) -> str:
    process = await asyncio.create_subprocess_exec(
        "loginctl",
        "show-session",
        *(f"--property={name}" for name in _PROPERTIES),
        *sessions,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        printed, _ = await asyncio.wait_for(process.communicate(), _PATIENCE_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    return printed.decode(errors="replace")
