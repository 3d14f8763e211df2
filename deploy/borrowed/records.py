"""What a pool stores about its sources and their workers, in a folder for each source."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from ...shared.brokers.credentials import Credentials
from ..home import SOURCE_FILE, Home, read_record, write_record


class SourceRecord(msgspec.Struct, frozen=True):
    """A source as the user added it: the file source.json."""

    name: str
    kind: str
    options: dict[str, Any]  # its kind's own
    removed: bool = False  # it stays until its workers are gone
    format: Literal[1] = 1

    def folder(self, home: Home) -> Path:
        return home.sources / self.name

    def write(self, home: Home) -> None:
        home.sources.mkdir(mode=0o700, exist_ok=True)
        write_record(self.folder(home) / SOURCE_FILE, self)


class WorkerGrant(msgspec.Struct, frozen=True):
    """All that a borrowed worker needs in order to join its pool. It holds a password."""

    credentials: Credentials
    authority: str  # the certificate that the worker trusts, if the pool uses TLS
    settings: str  # the text of its condor_config
    scratch: str = ""  # the folder in which it makes its own
    format: Literal[1] = 1


def read_source_records(home: Home) -> dict[str, SourceRecord]:
    records = (read_record(path, SourceRecord) for path in home.source_files())
    return {record.name: record for record in records if record}
