"""A daemon's name and its way in to the brokers, kept in a file that only it can read."""

from pathlib import Path
from typing import Self

import msgspec

from ..errors import KunturError


class Credentials(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str  # of the machine or the schedd, or "negotiator"
    amqp: str  # URL with account and password
    collector: str  # URL of the Redis that holds ads, heartbeats and demand
    queue: str = ""  # URL of the Redis that holds a schedd's jobs
    authority: str = ""  # file of the CA that signed the brokers' certificates; else the system's

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise KunturError(f"cannot read the credentials in {path}: {error}") from None
