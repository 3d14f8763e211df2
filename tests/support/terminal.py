"""A real pseudo-terminal, with the test as both its user and its shell."""

import os
import re
import select
import termios
import time


class Terminal:
    """No one has typed into a new one for an hour."""

    def __enter__(self):
        self._keyboard, self._shell = os.openpty()
        self.name = os.ttyname(self._shell).removeprefix("/dev/")
        self._shown = b""
        self.leave(3600)
        return self

    def __exit__(self, *_):
        os.close(self._keyboard)
        os.close(self._shell)

    def type(self, line):
        os.write(self._keyboard, f"{line}\n".encode())
        assert os.read(self._shell, 1000) == f"{line}\n".encode()

    def press(self, keys):
        """Type for a program that has the `device`."""
        os.write(self._keyboard, keys.encode())

    def print(self, text):
        os.write(self._shell, text.encode())

    @property
    def device(self):
        """The descriptor to give a program."""
        return self._shell

    def resize(self, columns):
        termios.tcsetwinsize(self._shell, (24, columns))

    def shown(self):
        """All that has been printed, without escape sequences."""
        while select.select([self._keyboard], [], [], 0)[0]:
            self._shown += os.read(self._keyboard, 4096)
        return re.sub(r"\x1b\[[?\d;]*[A-Za-z]", "", self._shown.decode(errors="replace"))

    def leave(self, seconds):
        """As if the last key had been pressed this long ago."""
        then = time.time() - seconds
        os.utime(self._shell, (then, then))
