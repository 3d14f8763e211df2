"""Draws the frames of a live view, for condor_watch_q and kuntur watch."""

import shutil
import sys

import click

_REDRAW_SECONDS = 0.5
_APPEND_SECONDS = 2.0
# A line of wide characters that wrapped would put the count of lines out.
_NO_WRAPPING, _WRAPPING = "\x1b[?7l", "\x1b[?7h"


class Screen:
    """Standard output, where each frame replaces the last or, without `refresh`, follows it."""

    def __init__(self, refresh: bool, color: bool | None = None) -> None:
        self.interval = _REDRAW_SECONDS if refresh else _APPEND_SECONDS
        self._refresh = refresh
        self._color = color
        self._lines_shown = 0

    def show(self, text: str) -> None:
        if not self._refresh:
            click.echo(f"{text}\n...", color=self._color)
            return
        # Lines that scroll off the top could not be drawn over.
        lines, room = text.split("\n"), max(shutil.get_terminal_size().lines - 1, 10)
        if len(lines) > room:
            lines[room - 8 : -7] = [f"... {len(lines) - room + 1} more rows"]
        self.clear()
        before, after = (_NO_WRAPPING, _WRAPPING) if sys.stdout.isatty() else ("", "")
        sys.stdout.write(before)
        try:
            click.echo("\n".join(lines), color=self._color)
        finally:
            print(after, end="", flush=True)
        self._lines_shown = len(lines)

    def clear(self) -> None:
        """Erase the last frame, to make way for text that is to stay."""
        if self._lines_shown:
            sys.stdout.write(f"\x1b[{self._lines_shown}F\x1b[J")
        self._lines_shown = 0
