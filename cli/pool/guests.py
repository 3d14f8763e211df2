"""The guests that a personal pool has admitted, and the ports by which they know it."""

from pathlib import Path
from typing import Self

import msgspec

from .accounts import Account
from .home import Home, PoolError, write_private


class GuestList(msgspec.Struct):
    accounts: list[Account] = []
    ports: tuple[int, int] = (0, 0)  # of Redis and RabbitMQ

    @classmethod
    def read(cls, home: Home) -> Self:
        try:
            return msgspec.json.decode(_path(home).read_bytes(), type=cls)
        except FileNotFoundError:
            return cls()
        except msgspec.DecodeError as error:
            raise PoolError(f"{_path(home)} is damaged: {error}") from None

    def write(self, home: Home) -> None:
        if self.accounts:
            write_private(_path(home), msgspec.json.encode(self).decode())
        else:
            _path(home).unlink(missing_ok=True)


def _path(home: Home) -> Path:
    return home.path / "guests.json"
