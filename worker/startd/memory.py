"""What a startd has been told and has decided, kept on disk for the next one."""

import os
from pathlib import Path
from typing import Self

import structlog

from ...shared.client.requests import AfterDrain, Speed
from ...shared.protocol.codec import Record
from ..starter.assignment import Stored
from .states import Standing

log = structlog.get_logger()


class Draining(Record):
    id: str
    speed: Speed
    reason: str
    then: AfterDrain
    since: int


class Memory(Stored):
    drain: Draining | None = None
    # By starter's key, for jobs that are not simply welcome: the standing, and since when.
    standings: dict[str, tuple[Standing, int]] = {}  # noqa: RUF012 (msgspec copies it)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            found = cls.from_bytes(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except OSError:
            found = None
        if found is None:
            log.warning("state_not_read", path=str(path))
        return found or cls()

    def save(self, path: Path, *, durably: bool) -> None:
        """A reboot ends the jobs, so only a drain has to be durable."""
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.new")
        with draft.open("wb") as file:
            file.write(self.to_bytes())
            if durably:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
