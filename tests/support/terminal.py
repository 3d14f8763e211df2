"""A real pseudo-terminal, with the test as both its user and its shell."""

import os
import time


class Terminal:
    """No one has typed into a new one for an hour."""

    def __enter__(self):
        self._keyboard, self._shell = os.openpty()
        self.name = os.ttyname(self._shell).removeprefix("/dev/")
        self.leave(3600)
        return self

    def __exit__(self, *_):
        os.close(self._keyboard)
        os.close(self._shell)

    def type(self, line):
        os.write(self._keyboard, f"{line}\n".encode())
        assert os.read(self._shell, 1000) == f"{line}\n".encode()

    def print(self, text):
        os.write(self._shell, text.encode())

    def leave(self, seconds):
        """As if the last key had been pressed this long ago."""
        then = time.time() - seconds
        os.utime(self._shell, (then, then))
